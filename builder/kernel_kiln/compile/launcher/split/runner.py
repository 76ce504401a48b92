"""Start the steps of one compile, and keep what the user will be told of them."""

import asyncio
import os
import signal
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from kernel_kiln.backends.cuda.steps import Step, UnsplittableError
from kernel_kiln.compile.launcher.job import Job, Result
from kernel_kiln.compile.launcher.split.cores import Cores
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.util import KilnError, process

_POLL_SECONDS = 0.01
_Value = TypeVar("_Value")


class StepFailedError(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


class Runner:
    def __init__(self, job: Job, variables: dict[str, str]) -> None:
        """`variables` are those that nvcc would set for its steps."""
        self.job, self.variables, self.cores = job, variables, Cores(job)
        self.env = job.environment | variables
        self.strategies: set[Strategy] = set()
        self.fallbacks: list[str] = []
        # By the name of the program, over all its runs.
        self.seconds: dict[str, float] = defaultdict(float)

    async def run(self, step: Step) -> float:
        """Return how long it took, or raise. The caller holds a core for it."""
        started = time.monotonic()
        with step.log.open("wb") as log:
            try:
                child = process.start(
                    step.words, cwd=self.job.root, env=self.env, stdout=log, stderr=log
                )
            except KilnError as error:
                raise UnsplittableError(str(error)) from None
        try:
            while child.poll() is None:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            process.stop(child)
            self.seconds[step.kind] += time.monotonic() - started
        # Ctrl-C reaches the step first, and must not pass for a failure that has a fallback.
        if child.returncode == -signal.SIGINT:
            raise KeyboardInterrupt
        if child.returncode:
            raise StepFailedError(Result(child.returncode, step.output()))
        return time.monotonic() - started

    def file(self, step: Step, flag: str = "-o") -> Path:
        return self.job.root / (step.value(flag) or "")


def read(path: Path) -> str:
    """With `write`, this keeps every byte, and spells the names of files as the system does."""
    return os.fsdecode(path.read_bytes())


def write(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, _Value]) -> AsyncIterator[asyncio.Task[_Value]]:
    """Stop the work on leaving, if it has not ended."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def all_of(*work: Coroutine[Any, Any, _Value]) -> list[_Value]:
    """Run them together. If one fails, stop the others and raise its error."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
