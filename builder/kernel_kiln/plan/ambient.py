"""Keep the flags of the surroundings, such as conda's or a cluster module's, from doing harm."""

import os
from collections.abc import Sequence
from pathlib import Path

from kernel_kiln.compile.lookups import include_folders
from kernel_kiln.settings import FLAG_VARIABLES, Settings
from kernel_kiln.util import storage
from kernel_kiln.util.state import STATE_FOLDER

# Relative to the build folder. The compiler looks there first for the files that start a library.
INERT_START_FILES = f"{STATE_FOLDER}/start-files"
# Linked for -Ofast, -ffast-math and -mpc64, these set the floating-point mode of the whole process.
_MODE_SETTERS = ("crtfastmath.o", "crtprec32.o", "crtprec64.o", "crtprec80.o")
_EMPTY_ARCHIVE = "!<arch>\n"
# A folder with one of these has a Torch, a Python, a CUDA or a tvm-ffi.
_MARKERS = ("c10", "ATen", "torch", "Python.h", "cuda_runtime.h", "tvm/ffi")


def write_inert_start_files(folder: Path) -> None:
    for name in _MODE_SETTERS:
        storage.write_if_changed(folder / INERT_START_FILES / name, _EMPTY_ARCHIVE)


def ambient_folders(settings: Settings) -> list[str]:
    words = [word for name in FLAG_VARIABLES for word in settings.flags_in(name)]
    # Each of CMake's arguments may hold several flags.
    words += [word for text in settings.cmake_args for word in text.partition("=")[2].split()]
    return list(dict.fromkeys(include_folders(words, dict(settings.variables))))


def rival_folders(settings: Settings, chosen: Sequence[Path]) -> list[Path]:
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
