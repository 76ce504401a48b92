"""The flags that every backend shares: those of the C++ compiler, and of the linker.

*Ambient* flags come from the environment, such as conda's or a cluster module's.
"""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.cxx.flags import include_folders
from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.plan.frameworks import Framework
from kernel_kiln.plan.ops_name import name_flag
from kernel_kiln.plan.runtimes import runtime_flags
from kernel_kiln.project.model import C_LANGUAGES
from kernel_kiln.settings import FLAG_VARIABLES, Settings
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import resources

# Activating conda's compilers puts -O2 in CXXFLAGS, which a debug build must override.
_PROFILE_FLAGS = {"optimised": [], "debug": ["-O0"], "lineinfo": ["-g1"]}
# A folder with one of these has a Torch, a Python, a CUDA or a tvm-ffi.
_MARKERS = ("c10", "ATen", "torch", "Python.h", "cuda_runtime.h", "tvm/ffi")
# The number follows in the same word, or is the next one.
_STANDARD = re.compile(r"(?P<flag>(?:.*[=,])?--?std=|)(?P<dialect>(?:c|gnu)\+\+)(?P<year>\w\w)")
_YEARS = {"98": 1998, "0x": 2011, "1y": 2014, "1z": 2017, "2a": 2020, "2b": 2023, "2c": 2026}


def ambient_flags(settings: Settings) -> list[str]:
    words = [word for name in FLAG_VARIABLES for word in settings.flags_in(name)]
    # Each of CMake's arguments may hold several flags.
    return words + [word for text in settings.cmake_args for word in text.partition("=")[2].split()]


def ambient_folders(settings: Settings) -> list[str]:
    return list(dict.fromkeys(include_folders(ambient_flags(settings), settings.variables)))


def _shadowing_folders(settings: Settings, chosen: Sequence[Path]) -> list[Path]:
    """Ambient folders with another copy of the `chosen` headers.

    Name them with -isystem after those. A compiler then ignores their -I, or their place in CPATH.
    """
    folders = [Path(folder) for folder in ambient_folders(settings) if folder.startswith("/")]
    own = {os.path.realpath(folder) for folder in (*chosen, Path("/usr/include"))}
    return [
        folder
        for folder in folders
        if os.path.realpath(folder) not in own
        and any(os.path.exists(folder / marker) for marker in _MARKERS)  # noqa: PTH110
    ]


def system_folders(framework: Framework, toolchain: Toolchain) -> list[Path]:
    """The headers that Kiln chose. Naming the compiler's own again would break `#include_next`."""
    folders = [*framework.include, *toolchain.device_include]
    return [folder for folder in folders if folder != Path("/usr/include")]


def common_flags(framework: Framework, toolchain: Toolchain, settings: Settings) -> list[str]:
    # The folder's name also lets "../torch-ext/registration.h" find the header.
    flags = [f"-I{resources.CMAKE / 'include/torch-ext'}"]
    chosen = system_folders(framework, toolchain)
    for folder in (*chosen, *_shadowing_folders(settings, chosen)):
        flags += ["-isystem", str(folder)]
    defines = (*framework.defines, f"{toolchain.backend.name.upper()}_KERNEL")
    return [*flags, name_flag(framework.name_macro), *(f"-D{define}" for define in defines)]


def cxx_flags(framework: Framework, toolchain: Toolchain, settings: Settings) -> list[str]:
    flags = [f"-std=gnu++{framework.standard}", "-fPIC"]
    if toolchain.cxx.is_gcc:
        # Or two kernels in one process would share the statics of inline functions.
        flags.append("-fno-gnu-unique")
    return [*flags, *_PROFILE_FLAGS[settings.profile], *settings.sanitizer_flags]


def c_flags(source: str, toolchain: Toolchain, settings: Settings) -> list[str]:
    """The C++ compiler's driver compiles C and assembly too, so no second compiler must match."""
    suffix = Path(source).suffix
    flags = [f"-x{C_LANGUAGES[suffix]}", "-fPIC"]
    if suffix != ".c":
        return flags
    if toolchain.cxx.is_gcc and "CXXFLAGS" in settings.variables:
        flags.append("-Wno-complain-wrong-lang")
    flags += ["-std=gnu17", *settings.flags_in("CFLAGS")]
    return [*flags, *_PROFILE_FLAGS[settings.profile], *settings.sanitizer_flags]


def link_flags(
    framework: Framework,
    toolchain: Toolchain,
    settings: Settings,
    compile_flags: Iterable[str],
    own: Sequence[str],
) -> tuple[str, ...]:
    """`own` are those that build.toml asks for."""
    flags = []
    if toolchain.cxx.has_gold and not settings.release:
        # Most of a link is reading Torch's symbols, which gold does in half the time.
        flags.append("-fuse-ld=gold")
    flags += ["-Xlinker", f"--version-script={resources.CMAKE / 'exports.map'}"]
    if settings.release:
        # Before Torch, which exports some of its own libstdc++, and may stop doing so.
        flags.append("-lstdc++")
    flags += runtime_flags(compile_flags, toolchain.cxx, has_gnu_openmp=framework.brings_openmp)
    flags += own
    libraries = [*framework.libraries, *(toolchain.device.libraries if toolchain.device else ())]
    flags += ["-Wl,--push-state,--as-needed", *map(str, libraries), "-Wl,--pop-state"]
    return tuple(flags)


def with_torchs_standard(
    flags: list[str], torch: Torch | None, root: Path, source: str, includes: list[str]
) -> tuple[list[str], list[str]]:
    """Raise a `-std` that Torch's headers would refuse, with a note, if the source has those."""
    raised, notes = [], []
    for flag in flags:
        match = _STANDARD.fullmatch(flag)
        is_too_old = match and torch and _year(match["year"]) < 2000 + torch.lowest_standard
        if match and torch and is_too_old and _uses_torch(root, source, includes):
            raised.append(f"{match['flag']}{match['dialect']}{torch.lowest_standard}")
            notes.append(
                f"Torch {torch.version} needs C++{torch.lowest_standard}, so the sources that "
                f"include it get {raised[-1]} in place of {flag}"
            )
        else:
            raised.append(flag)
    return raised, notes


def _year(name: str) -> int:
    return _YEARS.get(name) or (2000 + int(name) if name.isdigit() else 9999)


def _uses_torch(root: Path, source: str, includes: list[str]) -> bool:
    # Under Nix, a source's build does not see the other sources.
    if not (root / source).is_file():
        return False
    headers = SourceText(root, source, includes).foreign
    return any(header.startswith(("ATen/", "c10/", "torch/")) for header in headers)
