"""Run cicc on just the kernels that a focused build wants."""

from kernel_kiln.backends.cuda.focus.source import focused_source
from kernel_kiln.backends.cuda.steps import Step
from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.launcher.split.head_start import run_with_head_start
from kernel_kiln.compile.launcher.split.runner import Runner, StepFailedError, read, write
from kernel_kiln.compile.reports import Strategy


def wanted_kernels(job: Job) -> list[int] | None:
    """Their hashes, or None for all of them."""
    focus = job.records.context["focus"]
    return focus["kernels"] if focus and job.source not in focus["whole_sources"] else None


async def run_focused(runner: Runner, step: Step) -> Step | None:
    """Return the run that holds the result. After a failure, a plain run says what is wrong."""
    if (wanted := wanted_kernels(runner.job)) is None:
        return None
    run = step.writing_apart("focused")
    text = run.log.with_suffix(".ii")
    write(text, focused_source(read(runner.file(step.after[0])), wanted))
    run.read_from(text)
    try:
        if early := await run_with_head_start(runner, step, text):
            run = early
        else:
            async with runner.cores.one():
                await runner.run(run)
    except StepFailedError as error:
        reason = error.result.output.strip().partition("\n")[0][:200]
        runner.fallbacks.append(f"all kernels were compiled, since a few would not: {reason}")
        return None
    runner.strategies.add(Strategy.FOCUSED)
    return run
