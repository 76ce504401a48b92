"""A lock for each GPU, so that two runs do not disturb each other."""

import errno
import fcntl
import getpass
import os
import shlex
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernel_kiln.util import KilnError, say
from kernel_kiln.verify.gpu_choice import VisibleGpu
from kernel_kiln.verify.report.table import printable

# Not TMPDIR, which differs between users.
_SHARED = Path("/tmp")
_LONGEST_NOTE = 1000


@contextmanager
def locked(gpu: VisibleGpu, directory: Path | None) -> Iterator[None]:
    """The lock ends with the process. Its file stays, and says who holds it."""
    path = (directory or _SHARED) / f"kiln-{gpu.uuid}.lock"
    while True:
        descriptor = _open(path)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                note = os.pread(descriptor, _LONGEST_NOTE, 0).decode(errors="replace")
                holder = printable(note.strip()) or "another run"
                say(f"waiting for {gpu.name} ({gpu.uuid}), held by {holder}")
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if not _is_at(descriptor, path):
                # It was deleted during the wait, so later runs would lock another file.
                continue
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, os.fsencode(_note()), 0)
            try:
                yield
            finally:
                os.ftruncate(descriptor, 0)
                # Closing alone would leave it to any forked child.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            return
        finally:
            os.close(descriptor)


def _open(path: Path) -> int:
    """Anyone may have put anything at `path`, so only a plain file with no other link is used."""
    hint = "remove it, or choose another --lock-directory"
    flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)
            # The umask must not shut other users out. Some file systems have no modes.
            with suppress(OSError):
                os.fchmod(descriptor, 0o666)
        except FileExistsError:
            # In /tmp, Linux refuses O_CREAT for another user's file.
            descriptor = os.open(path, flags)
    except OSError as error:
        cause = "it is a link" if error.errno == errno.ELOOP else error.strerror
        raise KilnError(f"cannot open the lock {path} ({cause}); {hint}", "gpu-lock") from None
    found = os.fstat(descriptor)
    if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
        os.close(descriptor)
        raise KilnError(f"the lock {path} is a link, or not a plain file; {hint}", "gpu-lock")
    return descriptor


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def _note() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"user {os.getuid()}"
    since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    return f"{user}, pid {os.getpid()}, since {since}: {shlex.join(sys.orig_argv)}\n"
