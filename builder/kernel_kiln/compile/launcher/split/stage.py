"""The stage that runs nvcc's own steps, on whatever cores the build leaves free."""

from kernel_kiln.backends.cuda.steps import Steps, UnsplittableError, require_plain_flags
from kernel_kiln.compile.launcher.compiler import full_command, scratch_object
from kernel_kiln.compile.launcher.job import Below, Job, Request, Result
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.util import UnitFile
from kernel_kiln.util.storage import Memo


def applies(job: Job, _: Request) -> bool:
    return job.is_nvcc and job.records.context["split_nvcc"]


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
    # asyncio is slow to import, and a C++ source never needs it.
    from kernel_kiln.compile.launcher.split.graph import run_steps

    require_plain_flags(request.command)
    # Without --keep, the steps have the file names of a whole run, and so make the same object.
    listing = job.run([*full_command(job, request.command, output), "--dryrun"])
    if listing.status != 0:
        raise UnsplittableError("nvcc did not list its steps")
    return run_steps(job, request, Steps(listing.output, job.file(UnitFile.SCRATCH)))
