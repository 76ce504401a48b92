"""The host's half of a source: cudafe++, the host compiler, and the device code inside it.

After an edit within device functions, cudafe++ does not run. The host compiler does only if the
edit moved lines of host code, and then beside cicc.
"""

from kernel_kiln.backends.cuda.host_text import Prediction, does_cicc_check, stub_essence
from kernel_kiln.backends.cuda.steps import HOST_TEXT, MODULE_ID, STUB, Steps
from kernel_kiln.compile.launcher.job import Request
from kernel_kiln.compile.launcher.split.cicc import Cicc
from kernel_kiln.compile.launcher.split.cores import Urgency
from kernel_kiln.compile.launcher.split.host_compiler import HostCompiler
from kernel_kiln.compile.launcher.split.last_host import LastHost, Parts
from kernel_kiln.compile.launcher.split.runner import (
    Runner,
    StepFailedError,
    in_background,
    read,
    write,
)
from kernel_kiln.compile.reports import Strategy

_UNOPTIMISED = '#pragma GCC push_options\n#pragma GCC optimize("O0")\n{}\n#pragma GCC pop_options\n'


class HostHalf:
    def __init__(self, runner: Runner, request: Request, steps: Steps, cicc: Cicc) -> None:
        """`cicc` writes the stub, through which host code launches the kernels."""
        self._runner, self._cicc = runner, cicc
        (self._cudafe,) = steps.of_kind("cudafe++")
        self._compiler = HostCompiler(runner, request, steps)
        self._last = LastHost(runner.job, request.command)
        self._may_keep = (
            self._compiler.can_start_early and not runner.job.records.context["release"]
        )
        self._text = runner.file(self._cudafe, HOST_TEXT)
        self._stub = runner.file(cicc.step, STUB)
        self._module_id = runner.file(self._cudafe, MODULE_ID)

    async def prepare(self) -> None:
        """Do all that needs no machine code."""
        runner = self._runner
        async with runner.cores.one(Urgency.FIRST):
            for step in self._cudafe.after:
                await runner.run(step)
            preprocessed = read(runner.file(self._cudafe.after[0]))
            last = self._last.recall(preprocessed) if self._may_keep else None
            if not last:
                await runner.run(self._cudafe)
        if last:
            if await self._reuse(*last, preprocessed):
                return
            async with runner.cores.one():
                await runner.run(self._cudafe)

        stub = await self._cicc.stub()
        self._write_stub(stub)
        if self._compiler.can_start_early:
            text = read(self._text)
            await self._compiler.make_assembly(Urgency.OPTIONAL)
            if self._may_keep:
                parts = Parts(text, stub, self.module_id(), *self._compiler.assembly_and_log())
                self._last.keep(preprocessed, parts)

    def module_id(self) -> str:
        return read(self._module_id)

    async def finish(self) -> str:
        """Make the object, and return the host compiler's warnings."""
        return await self._compiler.make_object()

    def _write_stub(self, stub: str) -> None:
        # It only passes arguments on, and hundreds of them take gcc half of its time.
        is_plain = self._runner.job.records.context["focus"] and self._compiler.can_start_early
        write(self._stub, _UNOPTIMISED.format(stub) if is_plain else stub)

    async def _reuse(self, last: Parts, prediction: Prediction, preprocessed: str) -> bool:
        """Go ahead with the last stub. Only cicc can tell whether that still holds."""
        write(self._text, prediction.host_text)
        self._write_stub(last.stub)
        write(self._module_id, last.module_id)
        if prediction.is_same_code:
            work = self._compiler.take_assembly(last.assembly, last.log)
        else:
            work = self._compiler.make_assembly(Urgency.OPTIONAL)
        async with in_background(work) as compiling:
            if not does_cicc_check(prediction, preprocessed, await self._cicc.preprocessed()):
                return False
            stub = stub_essence(await self._cicc.stub())
            if (stub, self._cicc.module_id) != (stub_essence(last.stub), last.module_id):
                return False
            try:
                await compiling
            except StepFailedError:
                return False
        reused = Strategy.REUSED_HOST if prediction.is_same_code else Strategy.REUSED_HOST_TEXT
        self._runner.strategies.add(reused)
        return True
