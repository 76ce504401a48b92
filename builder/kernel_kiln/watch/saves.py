"""What has been saved since a round began."""

import os
import stat
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.util import Digests
from kernel_kiln.util.digests import status_of
from kernel_kiln.watch.events import Events
from kernel_kiln.watch.files import Watched, read_by_last_build

# A larger file is data, and its status stands for its content.
_LARGEST_HASHED = 1 << 20


class _Stamp(NamedTuple):
    status: str
    content: str | None
    changed_ns: int


class Saves:
    """Compares the watched files of some projects with how they were when the round began."""

    def __init__(self, root: Path) -> None:
        self.roots = [root]
        self._events = Events()
        self._read = read_by_last_build(root)
        self._before: dict[str, _Stamp] = {}
        self._now: dict[str, _Stamp] = {}
        self._began_ns = 0
        self._look_seconds = 0.0

    def begin_round(self) -> None:
        self._began_ns = time.time_ns()
        self._look()
        self._before = dict(self._now)

    def add_project(self, root: Path) -> None:
        """It stays watched, even while a mistake in a build.toml hides it."""
        if root not in self.roots:
            self.roots.append(root)
            known = set(self._now)
            self._look()
            self._before |= {path: self._now[path] for path in self._now.keys() - known}

    def add_files_that_were_read(self) -> None:
        new = {path for root in self.roots for path in read_by_last_build(root)} - self._read
        self._read |= new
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
            watched = Watched(files=set(self._read))
            for root in self.roots:
                watched.add_project(root)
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
