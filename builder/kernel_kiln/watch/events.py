"""Sleep until a watched file may have changed: with inotify, or else for a while."""

import os
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from kernel_kiln.util import say
from kernel_kiln.watch.files import SUFFIXES, Watched

# inotify does not hear what another machine, or a virtual machine's host, writes to these.
_REMOTE = (
    *("9p", "afs", "beegfs", "ceph", "cifs", "drvfs", "fakeowner", "fuse", "gpfs"),
    *("lustre", "nfs", "panfs", "smb", "vboxsf", "virtiofs", "wekafs"),
)
# An editor saves in several steps, and git changes many files. Wait for a pause, within a limit.
_PAUSE_MILLISECONDS, _LONGEST_BURST = 30, 1
_SHORTEST_POLL = 0.2
# Polling takes at most this share of a core.
_POLLING_SHARE = 0.02


class Events:
    """Says only when to look. What changed is for the caller to find out."""

    def __init__(self) -> None:
        self._folders: dict[int, str] = {}
        self._names: set[str] = set()
        self._packages: tuple[str, ...] = ()
        self._polls = False
        self._remote_devices = _remote_devices()
        try:
            from inotify_simple import INotify, flags

            # It lasts as long as the process.
            self._inotify = INotify(closefd=False)
        except (ImportError, OSError) as error:
            self._start_polling(f"inotify is not available ({error})")
            return
        self._mask = flags.CLOSE_WRITE | flags.ATTRIB | flags.CREATE | flags.DELETE
        self._mask |= flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF
        self._is_folder = flags.ISDIR

    def listen(self, watched: Watched) -> bool:
        """Say whether a folder is new, so that a change in it may have gone unheard."""
        if self._polls:
            return False
        targets = (os.path.realpath(path) for path in watched.files if os.path.islink(path))  # noqa: PTH114
        places = [path.rpartition("/") for path in (*watched.files, *targets)]
        self._names = {name for _, _, name in places}
        self._packages = tuple(watched.packages)
        known, self._folders = self._folders, {}
        for folder in watched.folders | {folder for folder, _, _ in places}:
            try:
                self._listen_to(Path(folder))
            except (FileNotFoundError, PermissionError):
                continue
            except OSError as error:
                self._start_polling(f"inotify cannot watch {folder} ({error.strerror})")
        for number in known.keys() - self._folders.keys():
            with suppress(OSError):
                self._inotify.rm_watch(number)
        return bool(self._folders.keys() - known.keys())

    def sleep(self, channel: Connection | None, limit: float | None, look_seconds: float) -> bool:
        """Return at a message or after `limit` seconds, or with True when it is time to look."""
        channels = [channel] if channel else []
        if self._polls:
            return not wait(channels, max(_SHORTEST_POLL, look_seconds / _POLLING_SHARE))
        wait([*channels, self._inotify.fileno()], limit)
        if not self._hear(0):
            return False
        end = time.monotonic() + _LONGEST_BURST
        while self._hear(_PAUSE_MILLISECONDS) and time.monotonic() < end:
            pass
        return True

    def _hear(self, milliseconds: int) -> bool:
        for event in self._inotify.read(milliseconds):
            # One without a name is about a watched folder itself, or says that events were lost.
            is_named = not event.name or event.name in self._names or event.name.endswith(SUFFIXES)
            in_package = self._folders.get(event.wd, "").startswith(self._packages)
            if is_named or in_package or event.mask & self._is_folder:
                return True
        return False

    def _listen_to(self, folder: Path) -> None:
        # A folder that is missing will appear in one above it.
        folder = next(each for each in (folder, *folder.parents) if each.is_dir())
        if folder.stat().st_dev in self._remote_devices:
            self._start_polling(f"{folder} is on a network file system")
        self._folders[self._inotify.add_watch(folder, self._mask)] = str(folder)

    def _start_polling(self, reason: str) -> None:
        if not self._polls:
            say(f"{reason}, so Kiln polls for changes")
        self._polls = True


def _remote_devices() -> set[int]:
    devices = set()
    with suppress(OSError):
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            mount, _, file_system = line.partition(" - ")
            if file_system.startswith(_REMOTE):
                devices.add(os.makedev(*map(int, mount.split()[2].split(":"))))
    return devices
