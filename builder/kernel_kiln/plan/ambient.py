"""Keep flags from the environment, such as conda's or a cluster module's, from doing harm."""

import os
from collections.abc import Sequence
from pathlib import Path

from kernel_kiln.cxx.flags import include_folders
from kernel_kiln.settings import FLAG_VARIABLES, Settings

# A folder with one of these has a Torch, a Python, a CUDA or a tvm-ffi.
_MARKERS = ("c10", "ATen", "torch", "Python.h", "cuda_runtime.h", "tvm/ffi")


def ambient_flags(settings: Settings) -> list[str]:
    words = [word for name in FLAG_VARIABLES for word in settings.flags_in(name)]
    # Each of CMake's arguments may hold several flags.
    return words + [word for text in settings.cmake_args for word in text.partition("=")[2].split()]


def ambient_folders(settings: Settings) -> list[str]:
    return list(dict.fromkeys(include_folders(ambient_flags(settings), settings.variables)))


def shadowing_folders(settings: Settings, chosen: Sequence[Path]) -> list[Path]:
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
