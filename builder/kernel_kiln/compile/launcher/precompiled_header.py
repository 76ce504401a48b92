"""One precompiled header, which all sources with the same flags and first includes share."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.cxx.depfiles import read_depfile
from kernel_kiln.util import UnitFile, storage
from kernel_kiln.util.state import PrecompiledFiles

# Without one of these, a source compiles too fast for it to be worth the disk space.
_TORCH_HEADER = re.compile(r"[</](ATen|c10|torch)/")
# Of a first build's sources. Most of a large project's are never edited.
_MOST_UNEDITED = 4


class Order(TypedDict):
    """What it takes to make a header that a launcher has missed."""

    source: str
    is_edit: bool
    context: str
    folder: str
    flags: list[str]
    preamble: str
    # Beside the launcher's own.
    variables: dict[str, str]
    is_shared: bool


class PrecompiledHeader:
    strategy = Strategy.PRECOMPILED
    is_shared = False

    def __init__(
        self, job: Job, flags: list[str], preamble: str, variables: dict[str, str], folder: Path
    ) -> None:
        self._job, self._flags, self._variables = job, flags, variables
        self.preamble = preamble
        key = storage.fingerprint([job.records.context["key"], flags, preamble])[:16]
        self._files = PrecompiledFiles(folder / key)
        self.path = self._files.header
        # For the compile that uses it.
        self.flags = ["-include", job.relative(self.path)]
        # The files that it was made from, and their namesakes in later include folders, once
        # `is_current` has said yes.
        self.inputs: list[str] = []
        self.unread: list[str] = []

    @property
    def is_worthwhile(self) -> bool:
        return bool(_TORCH_HEADER.search(self.preamble))

    def has_failed(self) -> bool:
        # Unlike Path's, it takes a folder that cannot be entered for one that is not there.
        return os.path.exists(self._files.failed)  # noqa: PTH110

    def is_current(self) -> bool:
        """One that is outdated loses its record, so that it can be made again."""
        records, compiled = self._job.records, self._files.compiled
        saved = storage.load(self._files.record)
        if not saved:
            return False
        size = None
        with suppress(OSError):
            os.utime(self._files.folder)
            size = compiled.stat().st_size
        is_outdated = (
            saved["size"] != size
            or records.changed_input(saved["inputs"])
            or records.listings.change_in(saved["lookups"])
            # They differ from project to project, so a shared header looks for them itself.
            or not (self.is_shared or saved["shadowing"] == self._shadowing(saved["inputs"]))
        )
        if is_outdated:
            self.discard()
            return False
        self.inputs, self.unread = saved["listed"], saved["lookups"]["unread"]
        return True

    def others_in(self, depfile: Path) -> list[str]:
        return [path for path in read_depfile(depfile) if self.path.name not in path]

    def discard(self) -> None:
        with suppress(OSError):
            self._files.record.unlink()

    def ask_for(self) -> list[str]:
        """Have it made after the build. Return why that cannot be, if the user should know."""
        job, state = self._job, self._job.records.state
        if self.has_failed():
            return ["no precompiled header: gcc could not make one"]
        has_room = len(state.unit_files(UnitFile.ORDER)) < _MOST_UNEDITED
        if (job.is_edit or self.is_shared or has_room) and self.is_worthwhile:
            order = Order(
                source=job.source,
                is_edit=job.is_edit,
                context=job.records.context["key"],
                folder=str(self._files.folder),
                flags=self._flags,
                preamble=self.preamble,
                variables=self._variables,
                is_shared=self.is_shared,
            )
            storage.save(job.file(UnitFile.ORDER), order)
        return []

    def _shadowing(self, inputs: dict[str, str]) -> list[str]:
        return self._job.records.shadowing_headers(list(inputs))
