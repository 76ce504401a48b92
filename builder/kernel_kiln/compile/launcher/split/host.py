"""nvcc's last steps, which wrap the device code and compile the host's half around it.

The device code enters as lines of assembly. So a slow file's host half is compiled to assembly
while ptxas still runs, around an empty fatbin, and the real lines are put in afterwards.
"""

import re
import time
from dataclasses import replace

from kernel_kiln.backends.cuda.steps import Step, Steps, UnsplittableError
from kernel_kiln.compile.launcher import precompile
from kernel_kiln.compile.launcher.job import Request, Result
from kernel_kiln.compile.launcher.split.cores import Urgency
from kernel_kiln.compile.launcher.split.runner import Runner

_OUTPUT = "--embedded-fatbin="
_DATA = re.compile(r'(?P<before>.*?"fatbinData:\\n"\n)(?P<lines>.*)(?P<after>"\.text\\n".*)', re.S)
_LENGTH = re.compile(r"fatbinData\[\d+\]")
# With these, compiling to assembly first would not give the same object.
_NEEDS_ONE_RUN = re.compile(r"-g(?!0$)|-f(lto|profile|test-cov|record|dump|stack-usage)|--cov|-Wa,")


class HostHalf:
    def __init__(self, runner: Runner, request: Request, steps: Steps) -> None:
        self._runner, self._request, self._step = runner, request, steps.host
        (self._fatbinary,) = steps.of_kind("fatbinary")
        self._assembly = self._step.log.with_suffix(".s")
        self.has_started = False

    async def start_early(self) -> None:
        runner, words = self._runner, self._step.words
        is_gcc = runner.job.records.compiler_of(runner.job.source)["is_gcc"]
        if not is_gcc or any(map(_NEEDS_ONE_RUN.match, words)):
            return
        async with runner.cores.one(Urgency.OPTIONAL):
            self.has_started = True
            empty = [word for word in self._fatbinary.words if not word.startswith("--image")]
            await runner.run(replace(self._fatbinary, words=empty))
            compile_only = ["-S" if word == "-c" else word for word in words]
            await runner.run(replace(self._step, words=compile_only).writing(self._assembly))

    async def finish(self) -> Result:
        runner = self._runner
        if self.has_started:
            await runner.run(await self._assembler())
            return Result(0, self._step.output())
        await runner.run(self._fatbinary)
        started = time.monotonic()
        if precompile.is_wanted(runner.job, self._request):
            result = precompile.compile_host_half(runner.job, self._step.words, runner.env)
        else:
            result = runner.job.run(self._step.words, runner.env)
        runner.seconds[self._step.kind] += time.monotonic() - started
        return result

    async def _assembler(self) -> Step:
        """Put the real fatbin into the assembly, and return the step that makes its object."""
        (name,) = (w.removeprefix(_OUTPUT) for w in self._fatbinary.words if w.startswith(_OUTPUT))
        fatbin = self._runner.job.root / name
        empty_frame, empty_data = _taken_apart(fatbin.read_text())
        await self._runner.run(self._fatbinary)
        frame, data = _taken_apart(fatbin.read_text())
        assembly = self._assembly.read_bytes()
        if frame != empty_frame or assembly.count(empty_data) != 1:
            raise UnsplittableError("its fatbin is embedded in an unknown way")
        self._assembly.write_bytes(assembly.replace(empty_data, data))

        words: list[str] = []
        for word in self._step.words:
            is_source = word.endswith(".cudafe1.cpp")
            words += ["-x", "assembler", str(self._assembly)] if is_source else [word]
        return replace(self._step, words=words, log=self._assembly.with_suffix(".s.log"))


def _taken_apart(fatbin_source: str) -> tuple[str, bytes]:
    """The C that fatbinary writes around the data, and the data as the assembler gets it."""
    if not (parts := _DATA.fullmatch(fatbin_source)):
        raise UnsplittableError("its fatbin is embedded in an unknown way")
    data = "fatbinData:\n" + parts["lines"].replace("\\n", "").replace('"', "")
    return _LENGTH.sub("", parts["before"] + parts["after"]), data.encode()
