"""Share cores and memory among the launchers of one build.

A job holds a lock on a slot's file, in which it has written the memory that it expects to use.
The lock ends with the process, so no crash can leak a slot.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

POLL_SECONDS = 0.05


class Slots:
    def __init__(self, folder: Path, count: int, memory: int | None, expected: int) -> None:
        """`memory` is what all jobs may use together, and `expected` what this one will."""
        folder.mkdir(exist_ok=True)
        self._paths = [folder / str(index) for index in range(count)]
        self._gate = folder / "gate"
        self._memory, self._expected = memory, expected

    def take(self) -> IO[str]:
        """Wait for a slot, which lasts until the result is closed. Jobs are served in turn."""
        with self._through_gate():
            while not (slot := self._claim()):
                time.sleep(POLL_SECONDS)
        return slot

    def borrow(self) -> IO[str] | None:
        """Take a slot only if it is free and no job is waiting for one."""
        with self._gate.open("a") as gate:
            return self._claim() if try_lock(gate) else None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Wait for every other job to end, and let none start. Hold no slot when calling."""
        with self._through_gate(), ExitStack() as held:
            for path in self._paths:
                fcntl.flock(held.enter_context(path.open("a")), fcntl.LOCK_EX)
            yield

    @contextmanager
    def _through_gate(self) -> Iterator[None]:
        with self._gate.open("a") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            yield

    def _claim(self) -> IO[str] | None:
        free, reserved = None, 0
        for path in self._paths:
            slot = path.open("a")
            is_free = try_lock(slot)
            reserved += 0 if is_free else int(path.read_text() or 0)
            if is_free and free is None:
                free = slot
            else:
                slot.close()
        if free is None:
            return None
        # A job that is alone always runs, whatever it needs.
        if self._memory is not None and reserved and reserved + self._expected > self._memory:
            free.close()
            return None
        free.truncate(0)
        free.write(str(self._expected))
        free.flush()
        return free


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
