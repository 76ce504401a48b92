"""Content hashes of files, remembered so that an unchanged file is read once."""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernel_kiln.util import storage

# Some file systems count time in whole seconds, so a younger file could change again unseen.
SETTLED_NS = 2_000_000_000


def status_of(stat: os.stat_result) -> str:
    return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


class Digests:
    """Content decides whether a file changed. Its status only says when to read it again.

    The status includes the inode's change time, which no tool can set back.
    """

    def __init__(self, store: Path | None) -> None:
        self._store = store
        self._known: dict[str, list[str]] = (storage.load(store) if store else None) or {}
        self._learned = False

    def of(self, path: str | Path) -> str | None:
        """Return the SHA-256 of the file, or None if it cannot be read."""
        name = os.fspath(path)
        try:
            stat = os.stat(name)  # noqa: PTH116 - pathlib would double the time of a no-op build
            status = status_of(stat)
            known = self._known.get(name)
            if known and known[0] == status:
                return known[1]
            settled = time.time_ns() - stat.st_ctime_ns > SETTLED_NS
            with Path(name).open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError:
            return None
        if settled:
            self._known[name] = [status, digest]
            self._learned = True
        return digest

    def of_all(self, paths: Iterable[str], folder: Path = Path()) -> dict[str, str | None]:
        return {path: self.of(folder / path) for path in paths}

    def save(self) -> None:
        if self._store and self._learned:
            # On a full disk, they are only read again.
            with suppress(OSError):
                storage.save(self._store, self._known)
            self._learned = False
