"""One build of a project at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernel_kiln.util import say


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Lock the folder itself, which leaves no file.

    If Kiln is killed, the lock lasts until the programs that inherited it have ended too.
    """
    descriptor = os.open(root, os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another build of {root}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # Closing would not do if a compiler's wrapper had started a daemon.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
