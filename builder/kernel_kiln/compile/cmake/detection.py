"""Keep what CMake found out about a toolchain, which takes it longer than all the rest.

CMake does not look at the compilers again if a build folder has its answers. So a new folder gets
those of the last one with the same toolchain.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_kiln.util import UserCache, storage

# The programs that it found, and the mark that tells it to read its files.
_FOUND = re.compile(
    r"^CMAKE_(?:\w+:FILEPATH|(?:EXECUTABLE_FORMAT|UNAME|PLATFORM_INFO_INITIALIZED):INTERNAL)=.*\n",
    re.MULTILINE,
)
_CACHE = "CMakeCache.txt"


class Detection:
    def __init__(self, folder: Path, key: Any) -> None:
        self._folder = folder
        name = storage.fingerprint([key, os.uname().release, os.uname().machine])[:32]
        self._entry = UserCache().cmake_detections / name

    def restore(self) -> None:
        """Each release of CMake reads only the files in a folder of its own name."""
        files: dict[str, str] = storage.load(self._entry) or {}
        # The cache comes last, since it says that the others are there.
        for name in sorted(files, key=lambda name: name == _CACHE):
            storage.write_if_changed(self._folder / name, files[name])
        with suppress(OSError):
            os.utime(self._entry)

    def keep(self) -> None:
        paths = [*self._folder.glob("CMakeFiles/[0-9]*/*.cmake"), self._folder / _CACHE]
        files = {str(p.relative_to(self._folder)): os.fsdecode(p.read_bytes()) for p in paths}
        files[_CACHE] = "".join(_FOUND.findall(files[_CACHE]))
        with suppress(OSError):
            storage.save(self._entry, files)
