"""Which major version of CUDA one of NVIDIA's headers or libraries belongs to."""

import re
from pathlib import Path

# Each header's version macro. The first two hold numbers such as 12060.
_MACROS = {
    "cuda.h": rb"CUDA_VERSION +(\d+)\d{3}",
    "cuda_runtime_api.h": rb"CUDART_VERSION +(\d+)\d{3}",
    "cublas_api.h": rb"CUBLAS_VER_MAJOR +(\d+)",
}
# How far the number in each soname lags behind CUDA 12 and 13. The others' did not change.
_LAGS = dict.fromkeys(("cudart", "cublas", "cublasLt", "cupti", "nvblas", "nvJitLink", "nvrtc"), 0)
_LAGS |= dict.fromkeys(("cufft", "cufftw", "cusolver", "cusolverMg"), 1)


def of_header(path: Path) -> int | None:
    macro = _MACROS.get(path.name)
    found = macro and re.search(rb"(?m)^#define " + macro, path.read_bytes())
    return int(found[1]) if found else None


def is_for_another(soname: str, major: int) -> bool:
    """Whether a Torch for that major version comes with this library under another soname."""
    found = re.fullmatch(r"lib(\w+)\.so\.(\d+)[.\d]*", soname)
    if not found or found[1] not in _LAGS or major not in (12, 13):
        return False
    return int(found[2]) + _LAGS[found[1]] != major
