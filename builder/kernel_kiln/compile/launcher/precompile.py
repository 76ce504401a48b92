"""Precompile the headers that a source starts with, once it is being edited.

Making one takes longer than a compile, so a first build never does. It holds only headers from
outside the project, and only those that come before the source's own first line of code.
"""

import fcntl
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from kernel_kiln.compile.housekeeping import PRECOMPILED
from kernel_kiln.compile.inputs import find_inputs
from kernel_kiln.compile.launcher.job import ERROR_LINE, Job, stop
from kernel_kiln.compile.records import read_depfile, write_depfile
from kernel_kiln.util import storage

# Without one of these, a source compiles too fast for it to be worth the disk space.
_TORCH_HEADER = re.compile(r"[</](ATen|c10|torch)/")
# The source includes its headers again, which only their guards make harmless.
_HEADERS_FAULT = re.compile(r"PCH|\.gch|redefinition|multiple definition")
_LINE_MARKER = re.compile(r'\n# \d+ "(.*)"')

# Compiles the source, with these flags added, and returns the status and the output.
_Compile = Callable[[list[str]], tuple[int, str]]


def compile_cxx(job: Job, command: list[str]) -> tuple[int, str]:
    header = _Header(
        job, [*command[: command.index("-c")], *job.recording_flags], job.text.preamble()
    )

    def compile_with(flags: list[str]) -> tuple[int, str]:
        status, output = job.compile([*command, *flags])
        if flags and status == 0:
            write_depfile(job.depfile, [*header.others_in(job.depfile), *header.inputs])
        return status, output

    return _compile(job, header, compile_with)


def compile_host_half(job: Job, command: list[str], env: dict[str, str]) -> tuple[int, str]:
    """Run nvcc's last step. Its input starts with the text of all the headers, written out."""
    (source,) = (word for word in command if word.endswith(".cudafe1.cpp"))
    text = os.fsdecode((job.root / source).read_bytes())
    markers = list(_LINE_MARKER.finditer(text))
    named = job.records.own_files({marker[1] for marker in markers})
    # nvcc marks its own text with names that are not files'.
    own = {path for path in named if (job.root / path).is_file()}
    cut = next((marker.start() + 1 for marker in markers if marker[1] in own), 0)
    flags = [word for word in command[: command.index("-o")] if word not in (source, "-c")]
    header = _Header(job, flags, text[:cut], env)

    def compile_with(flags: list[str]) -> tuple[int, str]:
        # gcc does not keep these in a precompiled header.
        pragmas = re.findall(r"#pragma GCC diagnostic .*\n", text[:cut])
        # Under the same name either way, since that enters the object.
        (job.root / source).write_bytes(
            os.fsencode("".join([*pragmas, text[cut:]]) if flags else text)
        )
        return job.run([*command, *flags], env)

    return _compile(job, header, compile_with)


def _compile(job: Job, header: "_Header", compile_with: _Compile) -> tuple[int, str]:
    if not header.is_worth_making():
        return compile_with([])
    if header.is_current():
        status, output = compile_with(["-include", job.relative(header.path)])
        if status == 0 or (ERROR_LINE.search(output) and not _HEADERS_FAULT.search(output)):
            job.report["ways"].append("precompiled header")
            return status, output
        header.discard()
        return compile_with([])

    # Beside the compile if a core is free, so that neither a typo nor the edit waits twice.
    slot = job.slots.borrow(job.expected_memory)
    try:
        making = header.start() if slot else None
        status, output = compile_with([])
        if status == 0:
            header.finish(making or header.start())
        elif making:
            stop(making)
        return status, output
    finally:
        if slot:
            slot.close()


class _Header:
    def __init__(
        self, job: Job, flags: list[str], preamble: str, env: dict[str, str] | None = None
    ) -> None:
        self._job, self._flags, self._preamble = job, flags, preamble
        self._env = env or job.environment
        key = storage.fingerprint([job.records.context["key"], flags, preamble])[:16]
        self._folder = job.records.state / PRECOMPILED / key
        self.path = self._folder / "kiln-preamble.h"
        self._compiled = self._folder / f"{self.path.name}.gch"
        self.inputs: list[str] = []

    def is_worth_making(self) -> bool:
        if (self._folder / "failed").exists():
            self._job.report["fell_back"].append("no precompiled header: gcc could not make one")
            return False
        return bool(_TORCH_HEADER.search(self._preamble))

    def is_current(self) -> bool:
        records, saved = self._job.records, storage.load(self._folder / "inputs.json")
        if (
            not saved
            or any(records.input_digest(path) != digest for path, digest in saved["inputs"].items())
            or saved["lookalikes"] != records.lookalikes(list(saved["inputs"]))
            or records.listings.change_in(saved["lookups"])
            or not self._compiled.is_file()
            or saved["size"] != self._compiled.stat().st_size
        ):
            return False
        os.utime(self._folder)
        self.inputs = saved["listed"]
        return True

    def others_in(self, depfile: Path) -> list[str]:
        return [path for path in read_depfile(depfile) if self.path.name not in path]

    def discard(self) -> None:
        (self._folder / "inputs.json").unlink(missing_ok=True)

    def start(self) -> subprocess.Popen[bytes] | None:
        """Return None if another source with the same start is making it."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = (self._folder / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        if self.is_current():
            return None
        self.discard()
        # A new file, in case the compiler of a killed build still writes to the old one.
        self._compiled.unlink(missing_ok=True)
        self.path.write_bytes(os.fsencode(self._preamble))
        job = self._job
        outputs = ["-MD", "-MF", str(self._folder / "d"), "-o", str(self._compiled)]
        command = [*self._flags, "-x", "c++-header", "-c", job.relative(self.path), *outputs]
        with (self._folder / "log").open("wb") as log:
            return subprocess.Popen(command, cwd=job.root, env=self._env, stdout=log, stderr=log)

    def finish(self, making: subprocess.Popen[bytes] | None) -> None:
        if making is None:
            return
        records = self._job.records
        paths = self.others_in(self._folder / "d") if making.wait() == 0 else None
        if paths is None or records.own_files(paths):
            self._compiled.unlink(missing_ok=True)
            # A lack of memory or disk space may pass.
            if paths or ERROR_LINE.search((self._folder / "log").read_text(errors="replace")):
                (self._folder / "failed").touch()
            return
        inputs = find_inputs(records, self._flags, paths)
        if inputs.are_settled(records, self._job.mark):
            saved = {
                "listed": paths,
                "inputs": inputs.digests,
                "lookalikes": records.lookalikes(list(inputs.digests)),
                "lookups": inputs.lookups,
                "size": self._compiled.stat().st_size,
            }
            storage.save(self._folder / "inputs.json", saved)
            self._job.report["ways"].append("made a precompiled header")
