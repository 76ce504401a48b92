"""Decide whether a save has made a running build not worth finishing."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kernel_kiln.project.model import COMPILED_SUFFIXES
from kernel_kiln.util import STATE_FOLDER, BuildState, UnitFile, storage
from kernel_kiln.watch.files import absolute

_CONFIGURATION = ("/build.toml", "/CMakeLists.txt")
_NOT_COMPILED = (".py", ".toml", ".ini")
# A compile that is still wanted, and has run this long, gets to finish.
_WORTH_KEEPING_NS = 5_000_000_000


def is_unwanted(roots: list[Path], edits: Mapping[str, int], began_ns: int) -> bool:
    """Whether a running build is better begun again, given when each file was edited.

    A build that goes on compiles an edited source again by itself, so this affects only speed.
    """
    if any(path.endswith(_CONFIGURATION) for path in edits):
        return True
    edits = {path: when for path, when in edits.items() if not path.endswith(_NOT_COMPILED)}
    has_stale_compile = False
    for root in roots if edits else ():
        for mark, source, started in _running_compiles(root, began_ns):
            later = {path for path, when in edits.items() if when >= started}
            if later and _reads_any(root, mark, source, later):
                has_stale_compile = True
            elif time.time_ns() - started > _WORTH_KEEPING_NS:
                return False
    return has_stale_compile


def _running_compiles(root: Path, began_ns: int) -> Iterator[tuple[Path, str, int]]:
    for pattern in ("_cmake_build*", "_cmake_build*/*"):
        for state in root.glob(f"{pattern}/{STATE_FOLDER}"):
            for mark in BuildState(state.parent).unit_files(UnitFile.RUNNING):
                with suppress(OSError):
                    # An older one was left by a build that was stopped.
                    if (started := mark.stat().st_ctime_ns) >= began_ns:
                        yield mark, os.fsdecode(mark.read_bytes()), started


def _reads_any(root: Path, mark: Path, source: str, paths: set[str]) -> bool:
    if absolute(root, source) in paths:
        return True
    if record := storage.load(mark.with_suffix(f".{UnitFile.RECORD}")):
        return any(absolute(root, path) in paths for path in record["inputs"])
    # It has never been compiled, so it may read any header.
    return any(Path(path).suffix not in COMPILED_SUFFIXES for path in paths)
