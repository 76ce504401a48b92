"""Keep a release's device code by its content, for the same kernel's build with another Torch.

An entry is what one step wrote. Its key is a hash of the program, its options and its input: the
PTX for ptxas, and for cicc the device code as its front end lowers it, with the project's own text.
"""

import hashlib
import io
import re
import zipfile
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from shutil import which

from kernel_kiln.backends.cuda.steps import Step
from kernel_kiln.compile.caches import note_use
from kernel_kiln.compile.launcher.split.runner import Runner
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.util import UserCache, storage

# Only the front end reads it, and Torch's releases differ in it.
_STANDARD = re.compile(r"--c\+\+\d+")


class Store:
    def __init__(self, runner: Runner, step: Step) -> None:
        self._runner, self._step = runner, step
        self._folder = UserCache(runner.env).device_code
        self.is_used = runner.job.records.context["release"] and step.value("-o") is not None

    def may_have(self) -> bool:
        """Whether it holds anything for this text of the source."""
        with suppress(OSError):
            return self.is_used and any(self._folder.glob(f"{self._prefix}-*"))
        return False

    def fetch(self, content: bytes) -> bool:
        path = self._entry(content)
        try:
            with zipfile.ZipFile(path) as entry:
                self._runner.file(self._step).write_bytes(entry.read("output"))
                self._step.log.write_bytes(entry.read("log"))
        except (OSError, zipfile.BadZipFile, zlib.error, KeyError):
            return False
        note_use(self._runner.job.records.state, path)
        self._runner.strategies.add(Strategy.REUSED)
        return True

    def keep(self, content: bytes, log: str) -> None:
        archive, path = io.BytesIO(), self._entry(content)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as entry:
            entry.writestr("output", self._runner.file(self._step).read_bytes())
            entry.writestr("log", log)
        # Without a cache folder, the next build only takes longer.
        with suppress(OSError):
            storage.write_atomically(path, archive.getvalue())
            note_use(self._runner.job.records.state, path)

    def _entry(self, content: bytes) -> Path:
        return self._folder / f"{self._prefix}-{hashlib.sha256(content).hexdigest()}"

    @cached_property
    def _prefix(self) -> str:
        job, env = self._runner.job, self._runner.env
        tools = [Path(which(self._step.words[0], path=env.get("PATH")) or "")]
        tools += Path(env.get("NVVMIR_LIBRARY_DIR", "/nowhere")).glob("*.bc")
        options = [word for word in self._step.options() if not _STANDARD.fullmatch(word)]
        settings = [job.records.context["shards"] == 1, [job.records.digests.of(t) for t in tools]]
        own_text = sorted(job.text.files.values())
        return storage.fingerprint([job.source, own_text, options, settings])[:32]
