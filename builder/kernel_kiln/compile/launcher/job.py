"""One source on its way through a compiler."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from kernel_kiln.compile.inputs import Inputs, find_inputs
from kernel_kiln.compile.launcher.slots import Slots
from kernel_kiln.compile.records import Records, read_depfile
from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.util import storage

MESSAGES = "messages"
COMPILED = "compiled "
COLOUR = r"\x1b\[[\d;]*[mK]"
ERROR_LINE = re.compile(
    rf"(:\d+|\(\d+\))(?:{COLOUR})*:(?:{COLOUR}| )+(?:fatal |catastrophic )?error"
    r"|\bptxas .*(?:error|fatal) +:"
)
_KILLED = re.compile(r"Killed signal terminated|died due to signal 9|^Killed$", re.MULTILINE)


class Report(TypedDict, total=False):
    """What `--explain` says of a compile."""

    source: str
    why: str
    started: float
    seconds: float
    peak_bytes: int
    ways: list[str]
    fell_back: list[str]


class Cost(TypedDict):
    seconds: float
    peak_bytes: int


def expected_cost(records: Records, source: str) -> Cost:
    """What the source last took, or else what one of its language typically does."""
    is_cuda = source.endswith(".cu")
    typical = Cost(seconds=60 if is_cuda else 15, peak_bytes=(2500 if is_cuda else 1200) << 20)
    return storage.load(records.path(source, "cost")) or typical


class Job:
    def __init__(self, records: Records, source: str, command: list[str], target: Path) -> None:
        self.records = records
        self.source = source
        # As the plan has it: without outputs, and with the real headers.
        self.command = command
        self.target = target
        # Where the compiler writes the object; see `in_scratch_folder`.
        self.output = target
        self.root = Path(records.context["root"])
        self.depfile = records.path(source, "d")
        # Written just before the compile starts.
        self.mark = records.path(source, "running")
        self.is_cuda = source.endswith(".cu")
        self.report = Report(source=source, ways=[], fell_back=[])
        self.is_edit = False
        self.echoes = records.context["show_commands"]
        self.was_killed = False
        # Set when a step below a cache found that an input changed meanwhile.
        self.saw_changes = False
        # Set when trimmed headers served: their hash, and the files that they were cut from.
        self.trimming = ""
        self.more_inputs: list[str] = []

    @cached_property
    def text(self) -> SourceText:
        return SourceText(self.root, self.source, self.command)

    @cached_property
    def slots(self) -> Slots:
        context = self.records.context
        return Slots(self.records.state / "slots", context["jobs"], context["memory"])

    @cached_property
    def expected_memory(self) -> int:
        return expected_cost(self.records, self.source)["peak_bytes"]

    def save_report(self, peak_bytes: int) -> None:
        self.report["peak_bytes"] = peak_bytes
        storage.save(self.records.path(self.source, "report"), self.report)
        # Through a cache, the figures are those of the cache's client.
        if not {"cache hit", "sccache"} & set(self.report["ways"]):
            cost = Cost(seconds=self.report["seconds"], peak_bytes=peak_bytes)
            storage.save(self.records.path(self.source, "cost"), cost)

    @cached_property
    def environment(self) -> dict[str, str]:
        variables = self.records.context["variables"]
        inherited = {name: value for name, value in os.environ.items() if name not in variables}
        # The compiler itself may be ccache under another name, and Kiln reads its messages.
        ours = {"CCACHE_DISABLE": "1", "LANGUAGE": "en"}
        return inherited | {k: v for k, v in variables.items() if v} | ours

    def relative(self, path: str | Path) -> str:
        return str(path).removeprefix(f"{self.root}/")

    def with_outputs(self, command: list[str]) -> list[str]:
        outputs = ["-MD", "-MT", "object", "-MF", self.relative(self.depfile)]
        return [*command, *self.recording_flags, *outputs, "-o", self.relative(self.output)]

    @cached_property
    def recording_flags(self) -> list[str]:
        """These stay out of compile_commands.json, since editors do not know them all."""
        if not self.records.context["is_gcc"]["CUDA" if self.is_cuda else "CXX"]:
            return []
        # Or gcc lists a system header by its real path, and a link on the way could change unseen.
        flags = ["-fno-canonical-system-headers"]
        if any("-flto" in word for word in self.command):
            flags.append(f"-frandom-seed={zlib.crc32(self.source.encode())}")
        return [f"-Xcompiler={flag}" for flag in flags] if self.is_cuda else flags

    @contextmanager
    def in_scratch_folder(self) -> Iterator[Path]:
        """nvcc keeps its temporary files beside the object, and their names enter it."""
        scratch = self.records.path(self.source, "steps")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        self.output = scratch / self.target.name
        try:
            yield scratch
            if self.output.is_file():
                self.output.replace(self.target)
        finally:
            self.output = self.target
            shutil.rmtree(scratch, ignore_errors=True)

    def read_inputs(self, more: list[str] | None = None) -> Inputs:
        """After a compile, what it depended on."""
        listed = [self.source, *read_depfile(self.depfile), *(more or ())]
        return find_inputs(self.records, self.command, listed)

    def echo(self, command: list[str]) -> None:
        if self.echoes:
            self.show(f"{shlex.join(command)}\n")

    def compile(self, command: list[str], env: dict[str, str] | None = None) -> tuple[int, str]:
        self.echo(self.with_outputs(command))
        return self.run(self.with_outputs(command), env)

    def run(self, command: list[str], env: dict[str, str] | None = None) -> tuple[int, str]:
        try:
            result = subprocess.run(
                command,
                cwd=self.root,
                env=env or self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
        except OSError as error:
            return 127, f"cannot run {command[0]}: {error.strerror}\n"
        return result.returncode, result.stdout.decode(errors="replace")

    def show(self, text: str) -> None:
        """Ninja holds a job's output until it ends, so write to Kiln itself if it listens."""
        try:
            pipe = os.open(self.records.state / MESSAGES, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            sys.stderr.write(text)
            return
        os.set_blocking(pipe, True)
        with os.fdopen(pipe, "w") as stream:
            stream.write(text)


def killed_by_kernel(status: int, output: str) -> bool:
    return status in (-9, 128 + 9) or (status != 0 and bool(_KILLED.search(output)))


def stop(process: subprocess.Popen[bytes]) -> None:
    """End a compiler. gcc's driver does not pass the signal on to its children."""
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    with suppress(OSError):
        for child in children.read_text().split():
            os.kill(int(child), signal.SIGTERM)
    process.terminate()
    process.wait()
