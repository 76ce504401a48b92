"""One precompiled header, which all sources with the same flags and first includes share."""

import os
from contextlib import suppress
from pathlib import Path

from kernel_kiln.compile.inputs import find_inputs
from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.launcher.slots import try_lock
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.depfiles import read_depfile
from kernel_kiln.util import UnitFile, process, storage
from kernel_kiln.util.state import PrecompiledFiles


class PrecompiledHeader:
    strategy = Strategy.PRECOMPILED
    purpose = "to speed up its next edits"

    def __init__(
        self, job: Job, flags: list[str], preamble: str, env: dict[str, str], folder: Path
    ) -> None:
        self._job, self._flags, self._env = job, flags, env
        self.preamble = preamble
        key = storage.fingerprint([job.records.context["key"], flags, preamble])[:16]
        self._files = PrecompiledFiles(folder / key)
        self.path = self._files.header
        # The files that it was made from, and their namesakes in later include folders, once
        # `is_current` has said yes.
        self.inputs: list[str] = []
        self.unread: list[str] = []
        self._making: process.Process | None = None

    def has_failed(self) -> bool:
        # Unlike Path's, it takes a folder that cannot be entered for one that is not there.
        return os.path.exists(self._files.failed)  # noqa: PTH110

    def is_current(self) -> bool:
        records, compiled = self._job.records, self._files.compiled
        saved = storage.load(self._files.record)
        try:
            if not saved or saved["size"] != compiled.stat().st_size:
                return False
            os.utime(self._files.folder)
        except OSError:
            return False
        if records.changed_input(saved["inputs"]) or records.listings.change_in(saved["lookups"]):
            return False
        if saved["shadowing"] != self._shadowing(list(saved["inputs"])):
            return False
        self.inputs, self.unread = saved["listed"], saved["lookups"]["unread"]
        return True

    def others_in(self, depfile: Path) -> list[str]:
        return [path for path in read_depfile(depfile) if self.path.name not in path]

    def discard(self) -> None:
        with suppress(OSError):
            self._files.record.unlink()

    def start(self) -> None:
        """The cache may be full, or another project may clean it. That costs only time."""
        with suppress(OSError):
            self._start()

    def _start(self) -> None:
        """Do nothing if another source's launcher is making it, or has just made it."""
        job, files = self._job, self._files
        files.folder.mkdir(parents=True, exist_ok=True)
        self._lock = files.lock.open("w")
        if not try_lock(self._lock) or self.is_current():
            return
        self.discard()
        # A new file, in case the compiler of a killed build still writes to the old one.
        files.partial.unlink(missing_ok=True)
        files.compiled.unlink(missing_ok=True)
        self.path.write_bytes(os.fsencode(self.preamble))
        job.show(f"kiln: precompiling the headers of {job.source}, {self.purpose}\n")
        command = [*self._flags, "-x", "c++-header", "-c", job.relative(self.path)]
        command += ["-MD", "-MF", str(files.depfile), "-o", str(files.partial)]
        with files.log.open("wb") as log:
            self._making = process.start(
                command, cwd=job.root, env=self._env, stdout=log, stderr=log
            )

    def cancel(self) -> None:
        if self._making:
            process.stop(self._making)

    def finish(self) -> bool:
        """Make it, unless that has begun. Return whether this launcher made a usable one."""
        if not self._making:
            self.start()
        if not self._making:
            return False
        self._job.file(UnitFile.PRECOMPILING).touch()
        status = self._making.wait()
        self._job.file(UnitFile.PRECOMPILING).unlink(missing_ok=True)
        with suppress(OSError):
            return self._keep(status)
        return False

    def _keep(self, status: int) -> bool:
        job, records, files = self._job, self._job.records, self._files
        paths = self.others_in(files.depfile) if status == 0 else None
        if paths is None or records.own_files(paths):
            files.partial.unlink(missing_ok=True)
            # A lack of memory or disk space may pass, and so is not remembered.
            if paths or ERROR_LINE.search(files.log.read_text(errors="replace")):
                files.failed.touch()
            return False
        inputs = find_inputs(records, self._flags, paths)
        if not inputs.are_unchanged_since(records, job.mark):
            return False
        files.partial.replace(files.compiled)
        record = {
            "listed": paths,
            "inputs": inputs.digests,
            "shadowing": self._shadowing(list(inputs.digests)),
            "lookups": inputs.lookups,
            "size": files.compiled.stat().st_size,
        }
        storage.save(files.record, record)
        return True

    def _shadowing(self, inputs: list[str]) -> list[str]:
        return self._job.records.shadowing_headers(inputs)
