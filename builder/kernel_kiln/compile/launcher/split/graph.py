"""The order of one compile's steps: the host's parse beside each architecture, then the object."""

import asyncio

from kernel_kiln.backends.cuda.focus.source import left_out_of
from kernel_kiln.backends.cuda.shards.ptx import kernel_texts
from kernel_kiln.backends.cuda.steps import Steps, UnsplittableError
from kernel_kiln.compile.launcher.job import Job, Request, Result
from kernel_kiln.compile.launcher.split import ptxas
from kernel_kiln.compile.launcher.split.cicc import Cicc
from kernel_kiln.compile.launcher.split.host import HostHalf
from kernel_kiln.compile.launcher.split.runner import (
    Runner,
    StepFailedError,
    all_of,
)
from kernel_kiln.compile.time_spent import time_spent
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.depfiles import read_depfile, write_depfile
from kernel_kiln.util.focus import FocusedKernels


def run_steps(job: Job, request: Request, steps: Steps) -> Result:
    runner = Runner(job, steps.environment)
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
        self._ciccs = [Cicc(runner, step) for step in steps.of_kind("cicc")]
        stub_writer = next(cicc for cicc in self._ciccs if cicc.step is steps.stub_writer)
        self._host = HostHalf(runner, request, steps, stub_writer)
        # The length of each kernel's PTX, for each architecture.
        self.kernels: list[dict[str, int]] = []
        self._left_out: dict[str, int] = {}

    async def run(self) -> Result:
        await all_of(self._host.prepare(), *map(self._compile_device, self._ciccs))
        if any(cicc.module_id != self._host.module_id() for cicc in self._ciccs):
            raise UnsplittableError("its passes disagree on the module's id")
        result = Result(0, await self._host.finish())
        if not self._runner.job.records.context["focus"]:
            return result
        built = {name for sizes in self.kernels for name in sizes} - self._left_out.keys()
        return result._replace(focus=FocusedKernels(built=sorted(built), left_out=self._left_out))

    async def _compile_device(self, cicc: Cicc) -> None:
        await cicc.run()
        texts = kernel_texts(self._runner.file(cicc.step).read_text("latin-1"))
        sizes = {name: len(text) for name, text in texts.items()}
        if self._runner.job.records.context["focus"]:
            self._left_out |= left_out_of(texts)
        self.kernels.append(sizes)
        assembling = [s for s in self._steps.of_kind("ptxas") if cicc.step in s.after]
        await all_of(*(ptxas.assemble(self._runner, step, sizes) for step in assembling))
