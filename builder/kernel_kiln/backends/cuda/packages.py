"""The packages that hold each part of CUDA, and the commands that install them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.toolchain.torch import Torch, is_from_conda, wheel_folders
from kernel_kiln.util import Version


class Package(NamedTuple):
    title: str
    # A pattern for all of its headers.
    pattern: str
    # Its name as an extra of the `cuda-toolkit` wheel, and on conda-forge.
    extra: str
    conda: str
    # For the usual ones, a header that shows whether it is installed.
    header: str = ""


# What Torch's headers, and most kernels, take for granted.
USUAL = (
    Package("cuBLAS", r"cublas\w*\.h", "cublas", "libcublas-dev", "cublas_v2.h"),
    Package("cuRAND", r"curand\w*\.h", "curand", "libcurand-dev", "curand.h"),
    Package("cuSOLVER", r"cusolver\w*\.h", "cusolver", "libcusolver-dev", "cusolverDn.h"),
    Package("cuSPARSE", r"cusparse(_v2)?\.h", "cusparse", "libcusparse-dev", "cusparse.h"),
    Package("CCCL", r"nv/target|(cub|thrust|cuda)/.+", "cccl", "cuda-cccl", "nv/target"),
)
_OTHERS = (
    Package("the CUDA runtime", r"cuda(_runtime\w*|_\w*f\w+)?\.h", "cudart", "cuda-cudart-dev"),
    Package("nvcc's runtime", r"crt/\w+\.h", "crt", "cuda-crt"),
    Package("cuFFT", r"cufft\w*\.h", "cufft", "libcufft-dev"),
    Package("NVRTC", r"nvrtc\.h", "nvrtc", "cuda-nvrtc-dev"),
    Package("NVTX", r"nvtx3/.+", "nvtx", "cuda-nvtx-dev"),
    Package("NVML", r"nvml\.h", "nvml", "cuda-nvml-dev"),
    Package("the profiler API", r"cuda_profiler_api\.h", "profiler", "cuda-profiler-api"),
)


def package_of(header: str) -> Package | None:
    # Backwards, so that a pattern for one header wins over that for a family.
    return next((p for p in reversed((*USUAL, *_OTHERS)) if re.fullmatch(p.pattern, header)), None)


def install_headers(packages: Sequence[Package], cuda: Version) -> tuple[str, str]:
    """Return a command, and the other way."""
    names = " ".join(package.conda for package in packages)
    command = _wheels([package.extra for package in packages], cuda)
    return command, f"install {names} from conda-forge beside nvcc"


def install_nvcc(cuda: Version, torch: Torch | None, *, with_runtime: bool) -> tuple[str, bool]:
    """Return a command that gives an nvcc of this release, and whether it sets CUDA_HOME."""
    if cuda.major < 13:
        # Those wheels hold ptxas, but no nvcc.
        home = f"~/cuda-{cuda}"
        create = f"conda create -y -p {home} -c conda-forge cuda-nvcc-impl cuda-version={cuda}"
        return f"{create} && export CUDA_HOME={home}", True
    # Unless they are named, pip takes the newest of each, and those do not fit.
    extras = ["nvcc", "nvvm", "crt", "cccl"]
    runtimes = [folder / "cuda_runtime.h" for folder in wheel_folders("include", cuda, torch)]
    if with_runtime or not any(path.is_file() for path in runtimes):
        extras.append("cudart")
    return _wheels(extras, cuda), False


def install_cuda_torch(torch: Torch) -> str:
    if is_from_conda(torch.root):
        return "conda install -c conda-forge pytorch-gpu"
    if release := re.fullmatch(r"([\d.]+)\+cpu", torch.full_version):
        # PyPI's builds for Linux have CUDA. With ==, pip would be content with +cpu.
        return pip_install(f"torch==={release[1]}")
    return pip_install("--upgrade", "--force-reinstall", "torch")


def _wheels(extras: Sequence[str], cuda: Version) -> str:
    return pip_install(f"cuda-toolkit[{','.join(extras)}]=={cuda}.*")
