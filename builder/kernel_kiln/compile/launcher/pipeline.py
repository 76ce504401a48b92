"""The stages between a compile command and the compiler.

Each stage gets a request, and returns the result of the stages below it. It may change the
request, ask again, or make the object itself. All of them must give the same object.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from kernel_kiln.compile.launcher import cache, precompile
from kernel_kiln.compile.launcher.compiler import compile_plainly
from kernel_kiln.compile.launcher.job import Below, Job, Request, Result
from kernel_kiln.compile.launcher.split import stage as split
from kernel_kiln.compile.launcher.trim import stage as trim


class Stage(NamedTuple):
    applies: Callable[[Job, Request], bool]
    run: Callable[[Job, Request, Below], Result]


# On a miss, ccache starts a second process for these. So a hit costs none of them.
BELOW_CACHE = (Stage(split.applies, split.run), Stage(precompile.applies, precompile.run))
STAGES = (Stage(trim.applies, trim.run), Stage(cache.applies, cache.run), *BELOW_CACHE)


def compile_source(job: Job) -> Result:
    request = Request(job.command, may_precompile=job.is_cxx and not trim.has_umbrella_header(job))
    # A cache would not see the files that assembly embeds.
    return run_stages(job, () if job.source.endswith((".s", ".S")) else STAGES, request)


def run_stages(job: Job, stages: Sequence[Stage], request: Request) -> Result:
    # No stage may take what an earlier attempt left for its own result.
    job.target.unlink(missing_ok=True)
    job.depfile.unlink(missing_ok=True)
    for index, stage in enumerate(stages):
        if stage.applies(job, request):
            return stage.run(job, request, partial(run_stages, job, stages[index + 1 :]))
    return compile_plainly(job, request)
