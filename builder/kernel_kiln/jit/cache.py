"""The folders that extensions are built and kept in, which any number of processes share.

A *workspace* is a project that one build after another overwrites. Its caches stay warm in that
way. A finished library is copied out of it, to a folder that is named by its content.
"""

import fcntl
import hashlib
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kernel_kiln.compile.launcher.slots import POLL_SECONDS, try_lock
from kernel_kiln.compile.preparation import stop_preparing
from kernel_kiln.util import BuildState, KilnError, UserCache, storage
from kernel_kiln.util.capacity import usable_cores

_BUILD_FOLDER = "_cmake_build"
_RESULT = re.compile(r"kiln-[0-9a-f]{16}")
# A caller has this long to load its library. After that, removing the file does it no harm.
_SPARED_SECONDS = 600
_KEPT_IN_CALLERS_FOLDER = 16


class Cache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.workspaces, self.objects = path / "workspaces", path / "objects"
        self.results = path / "results"

    @classmethod
    def writable(cls, callers_folder: str | None) -> "Cache":
        """A caller whose home is read-only may have named another place."""
        paths = [UserCache().extensions]
        paths += [Path(callers_folder, "kiln-cache")] if callers_folder else []
        for path in paths:
            with suppress(OSError):
                (path / "workspaces").mkdir(parents=True, exist_ok=True)
                if os.access(path / "workspaces", os.W_OK):
                    return cls(path.resolve())
        fix = "set XDG_CACHE_HOME or TORCH_EXTENSIONS_DIR to a folder that you can write to"
        raise KilnError(f"cannot write to {paths[-1]}; {fix}", "os-error")

    @contextmanager
    def one_at_a_time(self, key: Any) -> Iterator[None]:
        """Each key locks one byte of a file, so no lock files pile up."""
        with (self.path / "requests.lock").open("a") as file:
            fcntl.lockf(file, fcntl.LOCK_EX, 1, int(storage.fingerprint(key)[:7], 16))
            yield

    @contextmanager
    def workspace(self, backend: str, torch: str) -> Iterator[Path]:
        """Take the first that is free. There is one for each core, and further builds wait."""
        kind = f"{backend}-{storage.fingerprint([sys.prefix, sys.version, torch])[:12]}"
        paths = [self.workspaces / f"{kind}-{n}" for n in range(max(2, usable_cores()))]
        while True:
            for path in paths:
                with _claimed(path) as is_free:
                    if is_free:
                        path.mkdir(exist_ok=True)
                        os.utime(path)
                        yield path
                        return
            time.sleep(POLL_SECONDS)

    def trim_to(self, room: int) -> None:
        """Drop what was used longest ago, until the rest fits."""
        workspaces, states = self._all_workspaces(), self.states()
        large = [folder for state in states for folder in (state.precompiled, state.host_halves)]
        paths = [path for top in (self.objects, self.results, *large) for path in top.glob("*")]
        entries = []
        for path in (*workspaces, *paths):
            with suppress(OSError):
                entries.append((path.stat().st_mtime, _size(path, set(map(str, large))), path))
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0 and path in workspaces:
                _remove_workspace(path)
            elif room < 0 and not (path.parent == self.results and _is_recent(path)):
                storage.discard(path)

    def clear(self) -> list[Path]:
        """Return what was removed. A build that is running keeps its workspace."""
        removed = [path for path in self._all_workspaces() if _remove_workspace(path)]
        for path in filter(Path.exists, (self.objects, self.results)):
            storage.discard(path)
            removed.append(path)
        return removed

    def states(self) -> list[BuildState]:
        return [BuildState(path / _BUILD_FOLDER) for path in self._all_workspaces()]

    def _all_workspaces(self) -> list[Path]:
        return [path for path in self.workspaces.glob("*") if path.is_dir()]


def publish(file: Path, name: str, callers_folder: str | None, cache: Cache) -> Path:
    """Copy the file to a path that never holds anything else."""
    content = file.read_bytes()
    parent = Path(callers_folder) if callers_folder else cache.results
    target = parent / f"kiln-{hashlib.sha256(content).hexdigest()[:16]}" / name
    target.parent.mkdir(parents=True, exist_ok=True)
    os.utime(target.parent)
    if not (target.is_file() and target.read_bytes() == content):
        # Machines that share the folder may have the same process ids.
        with tempfile.NamedTemporaryFile(dir=target.parent, prefix=".", delete=False) as draft:
            draft.write(content)
        Path(draft.name).chmod(file.stat().st_mode)
        Path(draft.name).replace(target)
    if callers_folder:
        with suppress(OSError):
            ours = [path for path in parent.iterdir() if _RESULT.fullmatch(path.name)]
            by_use = sorted(((path.stat().st_mtime, path) for path in ours), reverse=True)
            for _, path in by_use[_KEPT_IN_CALLERS_FOLDER:]:
                if not _is_recent(path):
                    storage.discard(path)
    return target


@contextmanager
def _claimed(workspace: Path) -> Iterator[bool]:
    """If the worker is killed, the claim lasts until the compilers that inherited it have ended."""
    with workspace.with_suffix(".lock").open("a") as lock:
        if not try_lock(lock):
            yield False
            return
        os.set_inheritable(lock.fileno(), True)
        try:
            yield True
        finally:
            # Closing would not do if a compiler's wrapper had started a daemon.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _remove_workspace(path: Path) -> bool:
    with _claimed(path) as is_free:
        if is_free:
            stop_preparing(path / _BUILD_FOLDER)
            # Under another name, what an interruption leaves is not taken for a build folder.
            rest = path.with_name(f"removed-{path.name.removeprefix('removed-')}")
            with suppress(OSError):
                if rest != path:
                    storage.discard(rest)
                    path.rename(rest)
            storage.discard(rest)
    return is_free


def _is_recent(result: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - result.stat().st_mtime < _SPARED_SECONDS
    return False


def _size(path: str | Path, left_out: set[str]) -> int:
    if not os.path.isdir(path):  # noqa: PTH112
        return os.lstat(path).st_size
    size = 0
    with os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                size += entry.stat(follow_symlinks=False).st_size
            elif entry.path not in left_out:
                size += _size(entry.path, left_out)
    return size
