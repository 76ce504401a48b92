"""Relocatable device code, whose functions and variables may lie in other sources."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from kernel_kiln.backends.cuda.toolkit import CudaToolkit
from kernel_kiln.util import storage

# Each relocatable object refers to one, and the device link defines them all.
REGISTRATION_PREFIX = "__cudaRegisterLinkedBinary_"
_OPTIONS = ("-rdc", "--relocatable-device-code")
_SAME_AS_COMPILING = ("-dc", "--device-c")
_LTO = ("-dlto", "--dlink-time-opt")


def adapted(flags: list[str]) -> list[str]:
    """nvcc takes -dc only without -c, and -dlto only without -gencode."""
    flags = ["-rdc=true" if flag in _SAME_AS_COMPILING else flag for flag in flags]
    if set(flags).isdisjoint(_LTO):
        return flags
    kept = [flag for flag in flags if flag not in _LTO]
    return [
        "-rdc=true",
        *(f.replace(",code=sm_", ",code=lto_") if _is_gencode(f) else f for f in kept),
    ]


def link_architectures(commands: Iterable[Sequence[str]]) -> list[str]:
    """The device link's flags for the architectures of the relocatable compiles among these."""
    flags = [
        flag for each in commands if _is_relocatable(each) for flag in each if _is_gencode(flag)
    ]
    linked = [f.replace(",code=lto_", ",code=sm_") for f in flags if ",code=compute_" not in f]
    has_lto = any(",code=lto_" in flag for flag in flags)
    return [*dict.fromkeys(linked), *(["-dlto"] if has_lto else [])]


def nvcc_for_lto(toolkit: CudaToolkit, scratch: Path) -> Path:
    """nvlink opens nvvm/lib64/libnvvm.so, which the wheels keep elsewhere. Links can fix that."""
    if not (toolkit.wheel_site and toolkit.ptxas):
        return toolkit.nvcc
    top = toolkit.ptxas.parents[1]
    links = {path.relative_to(top): path for path in (*top.glob("bin/*"), *top.glob("nvvm/*"))}
    links[Path("include")] = top / "include"
    if Path("nvvm/lib64") not in links:
        links |= {Path("nvvm/lib64/libnvvm.so"): path for path in top.glob("lib/libnvvm.so*")}
    storage.discard(scratch)
    for name, target in links.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).symlink_to(target)
    return scratch / "bin/nvcc"


def without_place(path: Path, top: Path, link: Path) -> Path:
    """Name a path below `top` from the build folder, through a link in the device link's scratch.

    nvlink notes its search folders in the code, and nvcc takes those from the name that it ran by.
    """
    if not path.is_relative_to(link.parent):
        link.parent.mkdir(exist_ok=True)
        storage.discard(link)
        link.symlink_to(top)
        path = link / path.relative_to(top)
    state_folder = link.parents[1]
    return path.relative_to(state_folder.parent)


def _is_relocatable(command: Sequence[str]) -> bool:
    pairs = [*pairwise(command), *(word.partition("=")[::2] for word in command)]
    return any(option in _OPTIONS and value == "true" for option, value in pairs)


def _is_gencode(flag: str) -> bool:
    return flag.startswith("-gencode")
