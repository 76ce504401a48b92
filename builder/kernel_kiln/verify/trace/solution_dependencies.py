"""What a solution needs: a GPU, and the libraries in its `dependencies`."""

import re

from kernel_kiln.pins.lockfile import OWN_PINS, read_lock
from kernel_kiln.util import KilnError
from kernel_kiln.verify.model import Solution

_BINDINGS = ("torch", "tvm_ffi")
# The toolkit has these, or Kiln pins them.
_HEADERS = ("cccl", "cub", "cutlass", "thrust")
# Torch's CUDA library links these.
_LINKED = ("cublas", "cublaslt", "cuda", "cudnn", "cufft", "curand", "cusparse")
_OF_CUDA = sorted(_HEADERS + _LINKED)


def runs_on(solution: Solution, device: str) -> bool:
    needs_cuda = solution.language in ("cuda", "tilelang")
    if solution.is_native:
        needs_cuda |= any(path.endswith(".cu") for path in solution.sources)
        needs_cuda |= any(_library(written) in _OF_CUDA for written in solution.dependencies)
    return device == "cuda" or not needs_cuda


def header_libraries(solution: Solution) -> list[str]:
    """The names for `depends` in build.toml."""
    unknown = [repr(d) for d in solution.dependencies if _library(d) not in (*_BINDINGS, *_OF_CUDA)]
    if unknown:
        hint = f"put the code among the sources, or depend only on {', '.join(_OF_CUDA)}"
        raise KilnError(f"Kiln cannot supply {', '.join(unknown)}; {hint}", "bad-solution")
    return [_cutlass(d) for d in solution.dependencies if _library(d) == "cutlass"][:1]


def _library(written: str) -> str:
    """Without its version, as in `cuBLAS >= 12` or `CUTLASS_3_8`."""
    return re.split(r"[^a-z_]|_\d", written.strip().lower().replace("-", "_"))[0]


def _cutlass(written: str) -> str:
    """The oldest pinned release that is not older than the one named, or else the newest."""
    names = (name for name in read_lock(OWN_PINS)["headers"] if name.startswith("cutlass_"))
    pinned = sorted(names, key=_version)
    wanted = _version(written)
    return next((name for name in pinned if wanted and _version(name) >= wanted), pinned[-1])


def _version(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", text)[:2]]
