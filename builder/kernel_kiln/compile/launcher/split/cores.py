"""Share out one job's cores: its own slot, and those that it can borrow from the build."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from enum import IntEnum
from typing import IO

from kernel_kiln.compile.launcher.job import Job

_POLL_SECONDS = 0.02


class Urgency(IntEnum):
    # The host's parse comes first, as in nvcc, so that a mistake shows as early.
    FIRST = 0
    NEEDED = 1
    # Work that only saves time, and so takes no core that another source could use.
    OPTIONAL = 2


class Cores:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._borrowed: list[IO[str]] = []
        self._in_use = 0
        self._waiting: set[tuple[Urgency, int]] = set()
        self._tickets = itertools.count()

    @asynccontextmanager
    async def one(self, urgency: Urgency = Urgency.NEEDED) -> AsyncIterator[None]:
        ticket = (urgency, next(self._tickets))
        self._waiting.add(ticket)
        try:
            while not (ticket == min(self._waiting) and self._take(urgency)):
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._waiting.remove(ticket)
        try:
            yield
        finally:
            self._give_back()

    @contextmanager
    def idle(self, most: int) -> Iterator[int]:
        """Take those that nothing else wants now, and yield their number."""
        with ExitStack() as taken:
            count = 0
            while count < most and not self._waiting and self._take(Urgency.OPTIONAL):
                taken.callback(self._give_back)
                count += 1
            yield count

    def count_idle(self) -> int:
        with self.idle(self._job.records.context["jobs"]) as count:
            return count

    def _take(self, urgency: Urgency) -> bool:
        if self._in_use > len(self._borrowed):
            if urgency is Urgency.OPTIONAL and self._job.slots.has_queue():
                return False
            if not (slot := self._job.slots.borrow()):
                return False
            self._borrowed.append(slot)
        self._in_use += 1
        return True

    def _give_back(self) -> None:
        self._in_use -= 1
        if self._borrowed:
            self._borrowed.pop().close()
