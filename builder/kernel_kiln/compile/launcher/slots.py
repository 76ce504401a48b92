"""Share cores and memory among the launchers of one build, or of the builds in one pool.

A job holds a lock on a slot's file, in which it has written the memory that it expects to use.
The lock ends with the process, so no crash can leak a slot. A job that could use more cores holds
the lock on one more file, with its number of kernels.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from kernel_kiln.util import BuildState

POLL_SECONDS = 0.05
# The folder of slots that several kernels' builds share.
POOL_VARIABLE = "_KILN_POOL"


class Slots:
    def __init__(self, state: BuildState, count: int, memory: int | None, expected: int) -> None:
        """`memory` is what all jobs may use together, and `expected` what this one will."""
        folder = self._folder = Path(os.environ.get(POOL_VARIABLE) or state.slots)
        folder.mkdir(exist_ok=True)
        self._queue = state.queue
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

    def has_queue(self) -> bool:
        """Whether the build has sources that it has yet to start."""
        return any(self._queue.glob("*"))

    def count_queued(self) -> int:
        return len(list(self._queue.glob("*")))

    def wishes(self) -> list[int]:
        """The number of kernels of each job that wants more cores."""
        return [wish for path in self._folder.glob("wish-*") if (wish := _held_number(path))]

    @contextmanager
    def want_cores(self, name: str, kernels: int) -> Iterator[Callable[[], int]]:
        """Yield a function for this job's fair number of slots, among all that want more."""

        def share() -> int:
            wishes = self.wishes()
            spare = len(self._paths) - len(wishes)
            return 1 + round(spare * kernels / sum(wishes)) if kernels and spare > 0 else 1

        path = self._folder / f"wish-{os.getpid()}-{name}"
        with path.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(kernels, file=file, flush=True)
            try:
                yield share
            finally:
                path.unlink()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Wait for every other job to end, and let none start. Hold no slot when calling."""
        with self._through_gate(), ExitStack() as held:
            for path in self._all_paths():
                fcntl.flock(held.enter_context(path.open("a")), fcntl.LOCK_EX)
            yield

    @contextmanager
    def _through_gate(self) -> Iterator[None]:
        with self._gate.open("a") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            yield

    def _all_paths(self) -> list[Path]:
        """Another build of the pool may have more slots, if its jobs need fewer threads."""
        if POOL_VARIABLE not in os.environ:
            return self._paths
        return list(dict.fromkeys([*self._paths, *sorted(self._folder.glob("[0-9]*"))]))

    def _claim(self) -> IO[str] | None:
        free, reserved = None, 0
        for path in self._all_paths():
            slot = path.open("a")
            is_free = try_lock(slot)
            reserved += 0 if is_free else int(path.read_text() or 0)
            if is_free and free is None and path in self._paths:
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


@contextmanager
def jobs_without_launchers(state: BuildState, count: int, wanted: int) -> Iterator[int]:
    """Yield how many jobs a link or a subproject may run. In a pool, each of those holds a slot."""
    if POOL_VARIABLE not in os.environ:
        yield count
        return
    slots = Slots(state, count, None, 0)
    with ExitStack() as held:
        taken = [held.enter_context(slots.take())]
        while len(taken) < wanted and (slot := slots.borrow()):
            taken.append(held.enter_context(slot))
        yield len(taken)


@contextmanager
def turn_in_pool() -> Iterator[None]:
    """For background work, which all the kernels of a pool would otherwise do at once."""
    with ExitStack() as held:
        # The pool ends with its last build.
        with suppress(KeyError, OSError):
            turn = held.enter_context(Path(os.environ[POOL_VARIABLE], "turn").open("a"))
            fcntl.flock(turn, fcntl.LOCK_EX)
        yield


def _held_number(path: Path) -> int:
    """0 if the process that wrote it has ended."""
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read() or 0)
    return 0


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
