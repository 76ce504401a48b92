"""The stage that runs nvcc's own steps side by side, on whatever cores the build leaves free."""

import time
from typing import IO

from kernel_kiln.backends.cuda.steps import Step, Steps, UnsplittableError, require_plain_flags
from kernel_kiln.compile.launcher import precompile
from kernel_kiln.compile.launcher.compiler import full_command, scratch_object
from kernel_kiln.compile.launcher.job import Below, Job, Request, Result
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.depfiles import read_depfile, write_depfile
from kernel_kiln.util import KilnError, UnitFile, process
from kernel_kiln.util.storage import Memo

_POLL_SECONDS = 0.01


def applies(job: Job, request: Request) -> bool:
    context = job.records.context
    has_gain = context["jobs"] > 1 or precompile.is_wanted(job, request)
    return job.is_nvcc and context["split_nvcc"] and has_gain


def run(job: Job, request: Request, below: Below) -> Result:
    key = [job.records.context["key"], request.command]
    known_reason = Memo[str](job.file(UnitFile.UNSPLITTABLE), key)
    reason = known_reason.recall()
    if reason is None:
        try:
            with scratch_object(job) as output:
                return _compile_in_steps(job, request, output).using(Strategy.SPLIT)
        except UnsplittableError as error:
            reason = f"nvcc ran whole: {error}"
    result = below(request)
    if result.status == 0:
        known_reason.remember(reason)
    return result.falling_back(reason)


def _compile_in_steps(job: Job, request: Request, output: str) -> Result:
    require_plain_flags(request.command)
    # Without --keep, the steps have the file names of a whole run, and so make the same object.
    listing = job.run([*full_command(job, request.command, output), "--dryrun"])
    if listing.status != 0:
        raise UnsplittableError("nvcc did not list its steps")
    steps = Steps(listing.output, job.file(UnitFile.SCRATCH))
    env = job.environment | steps.environment

    result = _run_in_parallel(job, steps.starting_order(), env)
    if result.status == 0:
        if len({(job.root / path).read_bytes() for path in steps.module_id_files()}) != 1:
            raise UnsplittableError("its passes disagree on the module's id")
        if precompile.is_wanted(job, request):
            result = precompile.compile_host_half(job, steps.host.words, env)
        else:
            result = job.run(steps.host.words, env)
    if result.status != 0:
        if not ERROR_LINE.search(result.output) and not result.was_killed:
            raise UnsplittableError(f"a step failed: {result.output.strip()[:200]}")
        return result

    read = [path for step in steps.of_kind("preprocess") for path in read_depfile(step.depfile)]
    write_depfile(job.depfile, read)
    logs = "".join(step.log.read_text(errors="replace") for step in steps.parallel)
    return result._replace(output=steps.warnings + logs + result.output)


def _run_in_parallel(job: Job, waiting: list[Step], env: dict[str, str]) -> Result:
    """If a step fails, stop the others and return its result."""
    running: dict[Step, process.Process] = {}
    # The job's own slot is for one step. Each further one borrows a slot.
    borrowed: list[IO[str]] = []
    try:
        while waiting or running:
            unfinished = {*waiting, *running}
            for step in [step for step in waiting if unfinished.isdisjoint(step.after)]:
                if len(running) > len(borrowed):
                    if not (slot := job.slots.borrow()):
                        break
                    borrowed.append(slot)
                waiting.remove(step)
                running[step] = _start(job, step, env)
            time.sleep(_POLL_SECONDS)
            for step in [step for step, child in running.items() if child.poll() is not None]:
                if status := running.pop(step).returncode:
                    return Result(status, step.log.read_text(errors="replace"))
            while len(borrowed) > max(0, len(running) - 1):
                borrowed.pop().close()
    finally:
        for child in running.values():
            process.stop(child)
        for slot in borrowed:
            slot.close()
    return Result(0, "")


def _start(job: Job, step: Step, env: dict[str, str]) -> process.Process:
    with step.log.open("wb") as log:
        try:
            return process.start(step.words, cwd=job.root, env=env, stdout=log, stderr=log)
        except KilnError as error:
            raise UnsplittableError(str(error)) from None
