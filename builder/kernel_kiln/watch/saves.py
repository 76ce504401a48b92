"""What has been saved since a round began."""

import os
import stat
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.util import Digests
from kernel_kiln.util.digests import status_of
from kernel_kiln.watch.events import Events
from kernel_kiln.watch.files import Watched, read_by_last_build, shared_by_text

# A larger file is data, and its status stands for its content.
_LARGEST_HASHED = 1 << 20


class _Stamp(NamedTuple):
    status: str
    content: str | None
    changed_ns: int


class Saves:
    """Compares the watched files of some projects with how they were when the round began."""

    def __init__(self, *roots: Path) -> None:
        self.roots = list(roots)
        self._events = Events()
        # For each project, the files that its builds have read, and all that are watched.
        self._read = {root: read_by_last_build(root) for root in roots}
        self._files: dict[Path, set[str]] = {}
        self._before: dict[str, _Stamp] = {}
        self._now: dict[str, _Stamp] = {}
        self._began_ns = 0
        self._look_seconds = 0.0

    def begin_round(self) -> list[Path]:
        """Return the projects that have changed since the last round began."""
        self._began_ns = time.time_ns()
        self._look()
        changed = {path for path, _ in self._now.items() ^ self._before.items()}
        self._before = dict(self._now)
        return [root for root in self.roots if not changed.isdisjoint(self._files[root])]

    def add_project(self, root: Path) -> None:
        """It stays watched, even while a mistake in a build.toml hides it."""
        if root not in self.roots:
            self.roots.append(root)
            self._read[root] = set()
            known = set(self._now)
            self._look()
            self._before |= {path: self._now[path] for path in self._now.keys() - known}

    def add_files_that_were_read(self) -> None:
        self._add_files(read_by_last_build)

    def add_included_files(self) -> None:
        """For a build that failed, and so has not recorded what it read."""
        self._add_files(shared_by_text)

    def _add_files(self, files_of: Callable[[Path], set[str]]) -> None:
        new = set()
        for root, known in self._read.items():
            new |= (files := files_of(root)) - known
            known.update(files)
        self._look()
        for path in new - self._before.keys():
            if (stamp := self._now.get(path)) and stamp.changed_ns < self._began_ns:
                self._before[path] = stamp

    def has_any(self) -> bool:
        return self._now != self._before

    def edits(self) -> dict[str, int]:
        """The files whose content changed or that went, with the time of that.

        New files and unchanged ones are left out. Tests that write such would never get to finish.
        """
        edits = {}
        for path, before in self._before.items():
            now = self._now.get(path)
            if not now or now.content != before.content:
                edits[path] = now.changed_ns if now else time.time_ns()
        return edits

    def wait(self, channel: Connection | None = None, limit: float | None = None) -> None:
        """Return at a message, after `limit` seconds, or when something may have been saved."""
        if self._events.sleep(channel, limit, self._look_seconds):
            self._look()

    def _look(self) -> None:
        started = time.process_time()
        while True:
            watched = Watched()
            for root in self.roots:
                own = Watched(files=set(self._read[root]))
                own.add_project(root)
                watched.merge(own)
                # A file that has gone still says which project has changed.
                self._files.setdefault(root, set()).update(own.files)
            if not self._events.listen(watched):
                break
        self._now = {path: stamp for path in watched.files if (stamp := self._stamp(path))}
        self._look_seconds = time.process_time() - started

    def _stamp(self, path: str) -> _Stamp | None:
        try:
            found = os.stat(path)  # noqa: PTH116 - there may be thousands
        except OSError:
            return None
        status = status_of(found)
        if (known := self._now.get(path)) and known.status == status:
            return known
        is_hashed = stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST_HASHED
        return _Stamp(status, Digests(None).of(path) if is_hashed else status, found.st_ctime_ns)
