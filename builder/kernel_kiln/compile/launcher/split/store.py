"""Keep a release's device code by its content, for the same kernel's build with another Torch.

An entry is what one step wrote. Its key is a hash of the program, its options and its input: the
PTX for ptxas, and for cicc the device code as its front end lowers it, with the project's own text.
"""

import hashlib
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from shutil import which

from kernel_kiln.backends.cuda.steps import Step
from kernel_kiln.compile.caches import note_use
from kernel_kiln.compile.launcher.split.entries import read_entry, write_entry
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
        entry = read_entry(path)
        if entry.keys() != {"output", "log"}:
            return False
        self._runner.file(self._step).write_bytes(entry["output"])
        self._step.log.write_bytes(entry["log"])
        note_use(self._runner.job.records.state, path)
        self._runner.strategies.add(Strategy.REUSED)
        return True

    def keep(self, content: bytes, log: str) -> None:
        path, output = self._entry(content), self._runner.file(self._step).read_bytes()
        write_entry(path, {"output": output, "log": log.encode()}, compressed=True)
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
