"""Compile the shards of one architecture, each on a core of its own."""

from pathlib import Path

from kernel_kiln.backends.cuda.shards import UnshardableError
from kernel_kiln.backends.cuda.shards.lowered import Lowered
from kernel_kiln.backends.cuda.shards.merge import merge
from kernel_kiln.backends.cuda.shards.ptx import Module, is_kernel
from kernel_kiln.backends.cuda.shards.source import ShardableSource
from kernel_kiln.backends.cuda.steps import LOWERED, Step
from kernel_kiln.compile.launcher.split.cores import Urgency
from kernel_kiln.compile.launcher.split.runner import Runner, StepFailedError, all_of


class Shards:
    def __init__(self, runner: Runner, step: Step, count: int) -> None:
        self._runner, self._preprocessed = runner, runner.file(step.after[0])
        self._steps = [step.writing_apart(f"shard{index}") for index in range(count)]
        self._modules: list[Module] = []
        self.seconds = 0.0

    async def compile(self, urgency: Urgency) -> None:
        source = ShardableSource(self._preprocessed.read_text("latin-1"))
        self._modules = await all_of(
            *(self._compile_one(source, index, urgency) for index in range(len(self._steps)))
        )

    def merge(self, lowered: Path, ptx: Path) -> None:
        ptx.write_text(merge(self._modules, Lowered(lowered.read_text("latin-1"))), "latin-1")

    def remove_files(self) -> None:
        """They may have filled the disk."""
        for step in self._steps:
            for path in step.log.parent.glob(f"{step.log.stem}.*"):
                path.unlink()

    @property
    def kernels(self) -> int:
        return sum(map(is_kernel, self._modules[0].functions.values()))

    def output(self) -> str:
        return "".join(step.output() for step in self._steps)

    async def _compile_one(self, source: ShardableSource, index: int, urgency: Urgency) -> Module:
        runner, step = self._runner, self._steps[index]
        text = step.log.with_suffix(".ii")
        step.read_from(text)
        async with runner.cores.one(urgency):
            text.write_text(source.shard(index, len(self._steps)), "latin-1")
            try:
                self.seconds += await runner.run(step)
            except StepFailedError as error:
                reason = error.result.output.strip().partition("\n")[0][:200] or "it was killed"
                raise UnshardableError(f"a shard did not compile: {reason}") from None
        # These are large, and the scratch folder may be in memory.
        text.unlink()
        runner.file(step, LOWERED).unlink()
        return Module.parse(runner.file(step).read_text("latin-1"))
