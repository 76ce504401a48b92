"""One source on its way through the pipeline, and what the stages pass to each other."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.compile.inputs import Inputs, find_inputs
from kernel_kiln.compile.launcher.slots import Slots
from kernel_kiln.compile.records import Context, Records
from kernel_kiln.compile.reports import Strategy, expected_cost
from kernel_kiln.compile.time_spent import TimeSpent
from kernel_kiln.cxx.compiler_output import was_killed
from kernel_kiln.cxx.depfiles import read_depfile
from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.util import KilnError, UnitFile, process
from kernel_kiln.util.focus import FocusedKernels


class Request(NamedTuple):
    """What a stage asks of those below it: to make the job's object with this command."""

    command: list[str]
    # Torch's whole headers would make too large a precompiled header.
    may_precompile: bool
    # With trimmed headers, the part of the source's first includes that other sources have too.
    shared_preamble: str | None = None


class Result(NamedTuple):
    """What a stage returns."""

    status: int
    # What the compiler said, and the user has yet to see.
    output: str
    strategies: tuple[Strategy, ...] = ()
    # Why an optimisation was not used.
    fallbacks: tuple[str, ...] = ()
    # Whether a stage below ccache saw an input change during the compile.
    inputs_changed: bool = False
    # With trimmed headers: their hash, and the files that they were cut from.
    trimmed_hash: str = ""
    more_inputs: tuple[str, ...] = ()
    time_spent: TimeSpent | None = None
    focus: FocusedKernels | None = None

    @property
    def was_killed(self) -> bool:
        return was_killed(self.status, self.output)

    def using(self, strategy: Strategy) -> "Result":
        return self._replace(strategies=(strategy, *self.strategies))

    def falling_back(self, reason: str) -> "Result":
        return self._replace(fallbacks=(reason, *self.fallbacks))


# The stages below the present one.
Below = Callable[[Request], Result]


def compiler_environment(context: Context) -> dict[str, str]:
    variables = context["variables"]
    inherited = {name: value for name, value in os.environ.items() if name not in variables}
    # The compiler itself may be ccache under another name, and Kiln reads its messages.
    ours = {"CCACHE_DISABLE": "1", "LANGUAGE": "en"}
    return inherited | {name: value for name, value in variables.items() if value} | ours


@dataclass(frozen=True)
class Job:
    """The facts of one compile. No stage changes them."""

    records: Records
    source: str
    # As the plan has it: without outputs, and with the real headers.
    command: list[str]
    target: Path
    # Whether an input was edited since the last compile, and so is likely to be edited again.
    is_edit: bool
    shows_commands: bool

    @cached_property
    def root(self) -> Path:
        return Path(self.records.context["root"])

    @property
    def is_nvcc(self) -> bool:
        return self.records.compiler_of(self.source)["is_nvcc"]

    @property
    def is_cxx(self) -> bool:
        """Or CUDA, rather than C or assembly."""
        return not self.source.endswith((".c", ".s", ".S"))

    @property
    def is_preprocessed(self) -> bool:
        """If not, the compiler lists no inputs."""
        return not self.source.endswith(".s")

    @property
    def depfile(self) -> Path:
        return self.file(UnitFile.DEPFILE)

    @property
    def mark(self) -> Path:
        """Written just before the compile starts."""
        return self.file(UnitFile.RUNNING)

    @cached_property
    def text(self) -> SourceText:
        return SourceText(self.root, self.source, self.command)

    @cached_property
    def slots(self) -> Slots:
        context, cost = self.records.context, expected_cost(self.records, self.source)
        return Slots(self.records.state, context["jobs"], context["memory"], cost["peak_bytes"])

    @cached_property
    def environment(self) -> dict[str, str]:
        return compiler_environment(self.records.context)

    def file(self, kind: UnitFile) -> Path:
        return self.records.unit_file(self.source, kind)

    def relative(self, path: str | Path) -> str:
        return str(path).removeprefix(f"{self.root}/")

    def for_host_compiler(self, flag: str) -> str:
        return f"-Xcompiler={flag}" if self.is_nvcc else flag

    def read_inputs(self, more: tuple[str, ...] = ()) -> Inputs:
        """After a compile, what it depended on."""
        reported = read_depfile(self.depfile) if self.is_preprocessed else []
        return find_inputs(self.records, self.command, [self.source, *reported, *more])

    def has_changed_text(self) -> bool:
        return self.records.edited_since(list(self.text.files), self.mark)

    def run(self, command: list[str], env: dict[str, str] | None = None) -> Result:
        try:
            status, output, _ = process.run(
                command, timeout=None, output="merged", cwd=self.root, env=env or self.environment
            )
        except KilnError as error:
            return Result(127, f"{error}\n")
        return Result(status, output)

    def show(self, text: str) -> None:
        """Ninja holds a job's output until it ends, so write to the driver if it listens."""
        try:
            pipe = os.open(self.records.state.messages, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            sys.stderr.write(text)
            return
        os.set_blocking(pipe, True)
        with os.fdopen(pipe, "w") as stream:
            stream.write(text)
