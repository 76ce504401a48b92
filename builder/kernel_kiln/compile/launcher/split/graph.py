"""The order of one compile's steps: the host's parse beside each architecture, then the object."""

import asyncio

from kernel_kiln.backends.cuda.shards.ptx import kernel_sizes
from kernel_kiln.backends.cuda.steps import Steps, UnsplittableError
from kernel_kiln.compile.launcher.job import Job, Request, Result
from kernel_kiln.compile.launcher.split import ptxas
from kernel_kiln.compile.launcher.split.cicc import Cicc
from kernel_kiln.compile.launcher.split.cores import Urgency
from kernel_kiln.compile.launcher.split.host import HostHalf
from kernel_kiln.compile.launcher.split.runner import (
    Runner,
    StepFailedError,
    all_of,
    in_background,
)
from kernel_kiln.compile.time_spent import time_spent
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.depfiles import read_depfile, write_depfile


def run_steps(job: Job, request: Request, steps: Steps) -> Result:
    runner = Runner(job, job.environment | steps.environment)
    graph = _Graph(runner, request, steps)
    try:
        result = asyncio.run(graph.run())
    except StepFailedError as error:
        result = error.result
    if result.status != 0:
        if not ERROR_LINE.search(result.output) and not result.was_killed:
            raise UnsplittableError(f"a step failed: {result.output.strip()[:200]}")
        return result

    read = [path for step in steps.of_kind("preprocess") for path in read_depfile(step.depfile)]
    write_depfile(job.depfile, read)
    return result._replace(
        output=steps.warnings + "".join(step.output() for step in steps.parallel) + result.output,
        strategies=(*sorted(runner.strategies), *result.strategies),
        fallbacks=(*dict.fromkeys(runner.fallbacks), *result.fallbacks),
        time_spent=time_spent(runner.seconds, graph.kernels),
    )


class _Graph:
    def __init__(self, runner: Runner, request: Request, steps: Steps) -> None:
        self._runner, self._steps = runner, steps
        self._host = HostHalf(runner, request, steps)
        self._is_parsed = asyncio.Event()
        self._ciccs = [Cicc(runner, step) for step in steps.of_kind("cicc")]
        # The length of each kernel's PTX, for each architecture.
        self.kernels: list[dict[str, int]] = []

    async def run(self) -> Result:
        async with in_background(self._start_host_early()) as early:
            await all_of(self._parse_host(), *map(self._compile_device, self._ciccs))
            ids = {(self._runner.job.root / p).read_bytes() for p in self._steps.module_id_files()}
            if len(ids) != 1:
                raise UnsplittableError("its passes disagree on the module's id")
            if self._host.has_started:
                await early
        return await self._host.finish()

    async def _parse_host(self) -> None:
        (cudafe,) = self._steps.of_kind("cudafe++")
        async with self._runner.cores.one(Urgency.FIRST):
            for step in (*cudafe.after, cudafe):
                await self._runner.run(step)
        self._is_parsed.set()

    async def _compile_device(self, cicc: Cicc) -> None:
        await cicc.run()
        ptx = self._runner.file(cicc.step).read_text("latin-1")
        sizes = kernel_sizes(ptx)
        self.kernels.append(sizes)
        if ptxas.is_large(sizes):
            cicc.has_slow_code.set()
        assembling = [s for s in self._steps.of_kind("ptxas") if cicc.step in s.after]
        await all_of(*(ptxas.assemble(self._runner, step, sizes) for step in assembling))

    async def _start_host_early(self) -> None:
        """The host compiler can take as long as ptxas, and needs only one architecture's stub."""
        cicc = next(c for c in self._ciccs if c.step is self._steps.stub_writer)
        await self._is_parsed.wait()
        await cicc.has_slow_code.wait()
        await self._host.start_early()
