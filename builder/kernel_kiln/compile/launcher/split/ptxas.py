"""Turn one architecture's PTX into machine code, on several cores if there is much of it.

With threads, ptxas makes the same code, and may list its symbols in another order. So the PTX alone
decides whether it runs in that way, and the cores decide only the number of threads.
"""

from dataclasses import replace

from kernel_kiln.backends.cuda.steps import Step
from kernel_kiln.binary.cubin_options import without_options
from kernel_kiln.compile.launcher.split.runner import Runner, StepFailedError
from kernel_kiln.compile.launcher.split.store import Store
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.util.capacity import usable_cores

# ptxas takes a few seconds for this much.
_LARGE_BYTES, _LARGE_KERNELS = 2 << 20, 4
_BYTES_PER_THREAD = 1 << 19


def _is_large(kernel_sizes: dict[str, int]) -> bool:
    return len(kernel_sizes) >= _LARGE_KERNELS and sum(kernel_sizes.values()) >= _LARGE_BYTES


async def assemble(runner: Runner, step: Step, kernel_sizes: dict[str, int]) -> None:
    store, ptx = Store(runner, step), runner.file(step.after[0])
    if store.may_have() and store.fetch(ptx.read_bytes()):
        return
    is_allowed = runner.job.records.context["shards"] != 1 and step.value("-o") is not None
    has_own_threads = any("split-compile" in word for word in step.words)
    async with runner.cores.one():
        is_threaded = _is_large(kernel_sizes) and is_allowed and not has_own_threads
        has_failed = is_threaded and not await _run_with_threads(runner, step, kernel_sizes)
        if has_failed or not is_threaded:
            await runner.run(step)
    if store.is_used and not has_failed:
        store.keep(ptx.read_bytes(), step.output())


async def _run_with_threads(runner: Runner, step: Step, kernel_sizes: dict[str, int]) -> bool:
    """Its `--jobserver` would let the threads grow, but in CUDA 13.0 that can leave just one."""
    jobs = runner.job.records.context["jobs"]
    most = min(jobs, len(kernel_sizes), sum(kernel_sizes.values()) // _BYTES_PER_THREAD)
    try:
        with runner.cores.idle(most - 1) as idle:
            # If the build may use the whole machine, spare threads get the cores that others leave.
            may_wait = jobs >= usable_cores() and not runner.job.slots.has_queue()
            threads = max(2, most if may_wait else 1 + idle)
            await runner.run(replace(step, words=[*step.words, f"--split-compile={threads}"]))
        cubin = runner.file(step)
        cubin.write_bytes(without_options(cubin.read_bytes(), [b"-split-compile %d" % threads]))
    except (StepFailedError, ValueError) as error:
        # It needs more memory with threads. A release's bytes must not depend on what was free,
        # so there the whole source is tried again, alone.
        was_killed = isinstance(error, StepFailedError) and error.result.was_killed
        if was_killed and runner.job.records.context["release"]:
            raise
        runner.fallbacks.append("ptxas ran on one core, after it had failed on several")
        return False
    runner.strategies.add(Strategy.THREADED_PTXAS)
    return True
