"""nvcc's last steps, which wrap the device code and compile the host's text around it.

The device code enters as lines of assembly. So the host's text is compiled to assembly around an
empty fatbin, while the device code is still being made, and the real lines are put in afterwards.
"""

import re
from dataclasses import replace

from kernel_kiln.backends.cuda.host_text import start_of_own_text
from kernel_kiln.backends.cuda.steps import Step, Steps, UnsplittableError
from kernel_kiln.compile.launcher import precompile
from kernel_kiln.compile.launcher.job import Request
from kernel_kiln.compile.launcher.precompiled_header import PrecompiledHeader
from kernel_kiln.compile.launcher.split.cores import Urgency
from kernel_kiln.compile.launcher.split.runner import Runner, StepFailedError, read, write
from kernel_kiln.cxx.preprocessed import pieces

_OUTPUT = "--embedded-fatbin="
_DATA = re.compile(r'(?P<before>.*?"fatbinData:\\n"\n)(?P<lines>.*)(?P<after>"\.text\\n".*)', re.S)
_LENGTH = re.compile(r"fatbinData\[\d+\]")
# With these, compiling to assembly first would not give the same object.
_NEEDS_ONE_RUN = re.compile(
    r"-g(?!0$)|-f(lto|profile|test-cov|record|dump|stack-usage|sanitize)|--cov|-Wa,"
)


class HostCompiler:
    def __init__(self, runner: Runner, request: Request, steps: Steps) -> None:
        self._runner, self._request, self._step = runner, request, steps.host
        (self._fatbinary,) = steps.of_kind("fatbinary")
        (self._source,) = (word for word in steps.host.words if word.endswith(".cudafe1.cpp"))
        self._assembly = self._step.log.with_suffix(".s")
        is_gcc = runner.job.records.compiler_of(runner.job.source)["is_gcc"]
        self.can_start_early = is_gcc and not any(map(_NEEDS_ONE_RUN.match, self._step.words))

    async def make_assembly(self, urgency: Urgency) -> None:
        async with self._runner.cores.one(urgency):
            await self._make_empty_fatbin()
            words = ["-S" if word == "-c" else word for word in self._step.words]
            await self._compile(replace(self._step, words=words).writing(self._assembly))

    async def take_assembly(self, assembly: str, log: str) -> None:
        await self._make_empty_fatbin()
        write(self._assembly, assembly)
        write(self._step.log, log)

    def assembly_and_log(self) -> tuple[str, str]:
        return read(self._assembly), read(self._step.log)

    async def make_object(self) -> str:
        if self.can_start_early:
            await self._runner.run(await self._assembler())
        else:
            await self._runner.run(self._fatbinary)
            await self._compile(self._step)
        return self._step.output()

    async def _make_empty_fatbin(self) -> None:
        words = [word for word in self._fatbinary.words if not word.startswith("--image")]
        await self._runner.run(replace(self._fatbinary, words=words))

    async def _compile(self, step: Step) -> None:
        """Its input starts with the text of all the headers, which may be precompiled."""
        runner, job = self._runner, self._runner.job
        if not precompile.is_allowed(job, self._request):
            await runner.run(step)
            return
        source = job.root / self._source
        text = read(source)
        cut = start_of_own_text(
            text, job.records.existing_own_files({p.path for p in pieces(text)})
        )
        words = self._step.words
        flags = [word for word in words[: words.index("-o")] if word not in (self._source, "-c")]
        folder = job.records.state.precompiled
        header = PrecompiledHeader(job, flags, text[:cut], runner.variables, folder)
        if header.is_current():
            # gcc does not keep these in a precompiled header.
            pragmas = "".join(re.findall(r"#pragma GCC diagnostic .*\n", text[:cut]))
            # Under the same name, since that enters the object.
            write(source, pragmas + text[cut:])
            try:
                await runner.run(replace(step, words=[*step.words, *header.flags]))
                runner.strategies.add(header.strategy)
                return
            except StepFailedError as error:
                if not precompile.is_fault_of_header(error.result):
                    raise
            header.discard()
            write(source, text)
        await runner.run(step)
        runner.fallbacks += header.ask_for()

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
            words += ["-x", "assembler", str(self._assembly)] if word == self._source else [word]
        return replace(self._step, words=words, log=self._assembly.with_suffix(".s.log"))


def _taken_apart(fatbin_source: str) -> tuple[str, bytes]:
    """The C that fatbinary writes around the data, and the data as the assembler gets it."""
    if not (parts := _DATA.fullmatch(fatbin_source)):
        raise UnsplittableError("its fatbin is embedded in an unknown way")
    data = "fatbinData:\n" + parts["lines"].replace("\\n", "").replace('"', "")
    return _LENGTH.sub("", parts["before"] + parts["after"]), data.encode()
