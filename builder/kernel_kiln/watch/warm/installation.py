"""Notice that what a warm process imported is no longer what is installed."""

import os
from collections.abc import Iterable
from contextlib import suppress

from kernel_kiln.util.digests import status_of
from kernel_kiln.watch.warm import Ready

# Every installer leaves one of these for each package.
_MARKS = (".dist-info", ".egg-info", ".egg-link", ".pth")


def statuses(paths: Iterable[str]) -> dict[str, str]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = status_of(os.stat(path))  # noqa: PTH116 - there are thousands
    return found


def installed(search_path: list[str]) -> dict[str, str]:
    marks: list[str] = []
    for folder in search_path:
        with suppress(OSError), os.scandir(folder) as entries:
            marks += [entry.path for entry in entries if entry.name.endswith(_MARKS)]
    return statuses(marks)


def has_changed(ready: Ready) -> bool:
    return installed(ready.search_path) != ready.installed or statuses(ready.files) != ready.files
