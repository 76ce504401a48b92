"""Turn one architecture's PTX into machine code, on several cores if there is much of it.

With threads, ptxas makes the same code, and may list its symbols in another order. So the PTX alone
decides whether it runs in that way, and the cores only decide how many of the threads work.
"""

import asyncio
import os
import re
from contextlib import AsyncExitStack
from dataclasses import replace

from kernel_kiln.backends.cuda.steps import Step
from kernel_kiln.binary.cubin_options import without_options
from kernel_kiln.compile.launcher.split.cores import Urgency
from kernel_kiln.compile.launcher.split.runner import Runner, StepFailedError, in_background
from kernel_kiln.compile.launcher.split.store import Store
from kernel_kiln.compile.reports import Strategy

# ptxas takes a few seconds for this much.
_LARGE_BYTES, _LARGE_KERNELS = 2 << 20, 4
_BYTES_PER_THREAD = 1 << 19
_FIRST_WITH_JOBSERVER = 13


def is_large(kernel_sizes: dict[str, int]) -> bool:
    return len(kernel_sizes) >= _LARGE_KERNELS and sum(kernel_sizes.values()) >= _LARGE_BYTES


async def assemble(runner: Runner, step: Step, kernel_sizes: dict[str, int]) -> None:
    store, ptx = Store(runner, step), runner.file(step.after[0])
    if store.may_have() and store.fetch(ptx.read_bytes()):
        return
    is_allowed = runner.job.records.context["shards"] != 1 and step.value("-o") is not None
    has_own_threads = any("split-compile" in word for word in step.words)
    async with runner.cores.one():
        is_threaded = is_large(kernel_sizes) and is_allowed and not has_own_threads
        if not (is_threaded and await _run_with_threads(runner, step, kernel_sizes)):
            await runner.run(step)
    if store.is_used:
        store.keep(ptx.read_bytes(), step.output())


async def _run_with_threads(runner: Runner, step: Step, kernel_sizes: dict[str, int]) -> bool:
    # A thread keeps its core until ptxas ends, so each must have enough to do.
    useful = min(len(kernel_sizes), sum(kernel_sizes.values()) // _BYTES_PER_THREAD)
    most = min(useful, runner.job.records.context["jobs"])
    with runner.file(step.after[0]).open("rb") as ptx:
        release = re.search(rb"release (\d+)\.", ptx.read(1000))
    try:
        if release and int(release[1]) >= _FIRST_WITH_JOBSERVER:
            threads = max(2, most)
            await _run_with_jobserver(runner, _with_threads(step, threads, "--jobserver"), most)
        else:
            with runner.cores.idle(most - 1) as idle:
                threads = max(2, 1 + idle)
                await runner.run(_with_threads(step, threads))
        cubin = runner.file(step)
        cubin.write_bytes(without_options(cubin.read_bytes(), [b"-split-compile %d" % threads]))
    except (StepFailedError, ValueError) as error:
        # It needs more memory with threads.
        if isinstance(error, StepFailedError) and not error.result.was_killed:
            raise
        runner.fallbacks.append("ptxas ran on one core, after it had failed on several")
        return False
    runner.strategies.add(Strategy.THREADED_PTXAS)
    return True


def _with_threads(step: Step, threads: int, *more: str) -> Step:
    return replace(step, words=[*step.words, f"--split-compile={threads}", *more])


async def _run_with_jobserver(runner: Runner, step: Step, threads: int) -> None:
    """By GNU Make's protocol, each byte in a pipe lets one more thread work."""
    reading, writing = os.pipe()

    async def hand_over_cores() -> None:
        async with AsyncExitStack() as held:
            for _ in range(threads - 1):
                await held.enter_async_context(runner.cores.one(Urgency.SPARE))
                os.write(writing, b"+")
            await asyncio.Event().wait()

    env = runner.env | {"MAKEFLAGS": f"-j{threads} --jobserver-auth={reading},{writing}"}
    try:
        async with in_background(hand_over_cores()):
            await runner.run(step, env=env, pass_fds=(reading, writing))
    finally:
        os.close(reading)
        os.close(writing)
