"""A package's data files. They can be larger than memory, so they are read in blocks."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.util import Digests, KilnError, UserCache, storage
from kernel_kiln.util.digests import SETTLED_NS, status_of

BLOCK_SIZE = 1 << 20
UNREADABLE_HINT = "make it readable, or move it out of the package"
# Less data than this is hashed too quickly to be worth a file in the user's cache.
_WORTH_REMEMBERING = 1 << 20
# A file system that has fractions of a second takes them from the kernel's coarse clock.
_CLOCK_TICK_NS = 20_000_000


class DataDigests(Digests):
    """The hashes of a project's data files, and of their copies in `build/`.

    They are kept in the user's cache, since a noarch kernel has no build folder.
    """

    def __init__(self, root: Path, total_size: int) -> None:
        store = UserCache().data_digests / f"{storage.fingerprint(str(root))[:16]}.json"
        super().__init__(store if total_size >= _WORTH_REMEMBERING else None)

    def recall(self, name: str, status: str) -> str | None:
        known = self._known.get(name)
        return known[1] if known and known[0] == status else None

    def remember(self, name: str, status: str, digest: str) -> None:
        if self.recall(name, status) != digest:
            self._known[name] = [status, digest]
            self._learned = True

    def remember_written(self, file: Path, final_place: Path, digest: str) -> None:
        """Set the file's modification time back, so that even an immediate edit changes it."""
        earlier = time.time_ns() - SETTLED_NS
        with suppress(PermissionError):
            os.utime(file, ns=(earlier, earlier))
            self.remember(str(final_place), status_of(file.stat()), digest)

    def forget(self, path: Path) -> None:
        if self._known.pop(str(path), None):
            self._learned = True
            self.save()


@dataclass(frozen=True)
class DataFile:
    """A file as it was when it was hashed. It cannot be copied with any other content."""

    path: Path
    size: int
    sha256: str
    digests: DataDigests

    def blocks(self) -> Iterator[bytes]:
        """A change is detected only after the last block, so copy to a temporary place."""
        hashed, size = hashlib.sha256(), 0
        try:
            stream = self.path.open("rb")
        except FileNotFoundError:
            raise self._changed() from None
        with stream:
            before = os.fstat(stream.fileno())
            is_settled = _is_settled(before)
            while size <= self.size and (block := stream.read(BLOCK_SIZE)):
                hashed.update(block)
                size += len(block)
                yield block
        if (size, hashed.hexdigest()) != (self.size, self.sha256):
            raise self._changed()
        # When it was hashed, it may have been too new to cache. Now two readings agree.
        if is_settled:
            self.digests.remember(str(self.path), status_of(before), self.sha256)

    def _changed(self) -> KilnError:
        self.digests.forget(self.path)
        message = f"{self.path} changed during the build; once it is written, build again"
        return KilnError(message, "files-changed")


def data_file(path: Path, digests: DataDigests) -> DataFile:
    size, sha256 = path.stat().st_size, digests.of(path)
    if sha256 is None:
        raise KilnError(f"cannot read {path}; {UNREADABLE_HINT}", "os-error")
    return DataFile(path, size, sha256, digests)


def sha256_of(content: bytes | DataFile) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content.sha256


def _is_settled(stat: os.stat_result) -> bool:
    """Whether a later edit is sure to give the file another change time."""
    tick = _CLOCK_TICK_NS if stat.st_ctime_ns % 1_000_000_000 else SETTLED_NS
    return time.time_ns() - stat.st_ctime_ns > tick
