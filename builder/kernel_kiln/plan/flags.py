"""The flags that every backend shares: those of the C++ compiler, and of the linker."""

import re
from collections.abc import Iterable
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.plan.ambient import shadowing_folders
from kernel_kiln.plan.frameworks import Framework
from kernel_kiln.plan.ops_name import name_flag
from kernel_kiln.settings import Settings
from kernel_kiln.util import resources

# Activating conda's compilers puts -O2 in CXXFLAGS, which a debug build must override.
_PROFILE_FLAGS = {"optimised": [], "debug": ["-O0"], "lineinfo": ["-g1"]}


def system_folders(framework: Framework, toolchain: Toolchain) -> list[Path]:
    """The headers that Kiln chose. Naming the compiler's own again would break `#include_next`."""
    folders = [*framework.include, *toolchain.device_include]
    return [folder for folder in folders if folder != Path("/usr/include")]


def common_flags(framework: Framework, toolchain: Toolchain, settings: Settings) -> list[str]:
    # The folder's name also lets "../torch-ext/registration.h" find the header.
    flags = [f"-I{resources.CMAKE / 'include/torch-ext'}"]
    chosen = system_folders(framework, toolchain)
    for folder in (*chosen, *shadowing_folders(settings, chosen)):
        flags += ["-isystem", str(folder)]
    defines = (*framework.defines, f"{toolchain.backend.name.upper()}_KERNEL")
    return [*flags, name_flag(framework.name_macro), *(f"-D{define}" for define in defines)]


def cxx_flags(framework: Framework, toolchain: Toolchain, settings: Settings) -> list[str]:
    flags = [f"-std=gnu++{framework.standard}", "-fPIC"]
    if toolchain.cxx.is_gcc:
        # Or two kernels in one process would share the statics of inline functions.
        flags.append("-fno-gnu-unique")
    return [*flags, *_PROFILE_FLAGS[settings.profile]]


def link_flags(
    framework: Framework, toolchain: Toolchain, settings: Settings, compile_flags: Iterable[str]
) -> tuple[str, ...]:
    flags = []
    if toolchain.cxx.has_gold and not settings.release:
        # Most of a link is reading Torch's symbols, which gold does in half the time.
        flags.append("-fuse-ld=gold")
    flags += ["-Xlinker", f"--version-script={resources.CMAKE / 'exports.map'}"]
    if settings.release:
        # Before Torch, which exports some of its own libstdc++, and may stop doing so.
        flags.append("-lstdc++")
    libraries = [*framework.libraries, *(toolchain.device.libraries if toolchain.device else ())]
    flags += ["-Wl,--push-state,--as-needed", *map(str, libraries), "-Wl,--pop-state"]
    has_openmp = any("-fopenmp" in re.split("[=,]", flag) for flag in compile_flags)
    if has_openmp and not framework.brings_openmp:
        flags.append("-fopenmp")
    return tuple(flags)
