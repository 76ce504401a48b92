"""Compile flags that need a runtime library, and so must be given to the link too."""

import re
from collections.abc import Iterable

from kernel_kiln.toolchain.host import HostCompiler

_NEEDS_RUNTIME = re.compile(
    r"""(?x) -fsanitize=.+ | -(?:shared|static)-lib\w*san
           | --?coverage | -fprofile-arcs | -f(?:cs-)?profile-(?:instr-)?generate(?:=.*)?
           | -fopenmp(?:=.+)? | -fopenacc | -flto(?:=.+)?"""
)
_FOR_NVCCS_HOST = re.compile(r"(?:-Xcompiler|--compiler-options)=")


def runtime_flags(
    compile_flags: Iterable[str], cxx: HostCompiler, *, has_gnu_openmp: bool
) -> list[str]:
    """`has_gnu_openmp` says that the framework loads gcc's runtime, which a kernel must share."""
    words = [word for flag in dict.fromkeys(compile_flags) for word in _host_flags(flag)]
    flags = list(dict.fromkeys(filter(_NEEDS_RUNTIME.fullmatch, words)))
    if has_gnu_openmp and cxx.is_gcc and "-fopenmp" in flags:
        flags.remove("-fopenmp")
    # clang leaves a sanitizer's runtime to the program, and Python has none.
    if not cxx.is_gcc and any(flag.startswith("-fsanitize=") for flag in flags):
        flags.append("-shared-libsan")
    return flags


def _host_flags(flag: str) -> list[str]:
    """nvcc splits at commas and spaces what it passes on."""
    return re.split(r"(?:,|\s+)(?=-)", _FOR_NVCCS_HOST.sub("", flag)) if flag[:2] != "-D" else []
