"""Keep the precompiled headers, trimmed headers and compiled code within their size limit.

Some are in the build folder, and the rest in the user's cache, which all projects share.
"""

import os
from contextlib import suppress
from pathlib import Path

from kernel_kiln.util import BuildState, UserCache, storage


def note_use(state: BuildState, entry: Path) -> None:
    """Make a shared entry the last to be dropped, and one that `kiln clean` here removes."""
    with suppress(OSError):
        os.utime(entry)
        state.shared_entries.mkdir(exist_ok=True)
        (state.shared_entries / entry.name).touch()


def shared_entries_of(state: BuildState) -> list[Path]:
    names = {path.name for path in state.shared_entries.glob("*")}
    return [entry for entry in _shared_entries() if entry.name in names]


def trim_to(room: int, state: BuildState) -> None:
    """Drop the entries that were used longest ago, until the rest fit."""
    entries = []
    folders = (state.precompiled, state.trimmed, state.host_halves)
    own = [entry for folder in folders for entry in folder.glob("*")]
    for entry in (*own, *_shared_entries()):
        # Another project's build may be dropping a shared one.
        with suppress(OSError):
            size = sum(path.stat().st_size for path in (entry, *entry.rglob("*")))
            entries.append((entry.stat().st_mtime_ns, size, entry))
    for _, size, entry in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                storage.discard(entry)


def _shared_entries() -> list[Path]:
    cache = UserCache()
    with suppress(OSError):
        folders = (cache.precompiled, cache.device_code, cache.cmake_detections)
        return [entry for folder in folders for entry in folder.glob("*")]
    return []
