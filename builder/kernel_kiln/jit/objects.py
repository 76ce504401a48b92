"""Keep each object with its record, for a later request that has the same source and flags.

A workspace holds only its last build. What is put back there is judged like any other object, so
an entry that is outdated, or was half written, only costs a compile.
"""

import os
from contextlib import suppress
from pathlib import Path

from kernel_kiln.compile.records import Record
from kernel_kiln.jit.cache import Cache
from kernel_kiln.plan.planner import Plan
from kernel_kiln.util import BuildState, UnitFile, storage


class KeptObjects:
    def __init__(self, cache: Cache, root: Path, folder: Path, backend: str) -> None:
        self._cache, self._root, self._folder, self._backend = cache, root, folder, backend
        self._state = BuildState(folder)
        # The entry of each source in the last plan.
        self._entries: dict[str, Path] = {}

    def restore(self, plan: Plan) -> None:
        self._entries = {}
        for unit in plan.units:
            text = os.fsdecode((self._root / unit.source).read_bytes())
            key = storage.fingerprint([self._backend, unit.source, text, unit.flags])
            entry = self._entries[unit.source] = self._cache.objects / key[:32]
            kept, present = storage.load(entry / "record"), self._record(unit.source)
            if not kept:
                continue
            with suppress(OSError):
                os.utime(entry)
                if kept != present or not (self._folder / kept["object"]).is_file():
                    self._put_back(entry, kept)

    def save(self) -> None:
        """After a build that succeeded."""
        for source, entry in self._entries.items():
            record = self._record(source)
            if record and record != storage.load(entry / "record"):
                with suppress(OSError):
                    content = (self._folder / record["object"]).read_bytes()
                    storage.write_atomically(entry / "object", content)
                    storage.save(entry / "record", record)

    def _put_back(self, entry: Path, record: Record) -> None:
        content = (entry / "object").read_bytes()
        # So that a launcher compares the record's command with the one that CMake has now.
        self._state.compiled_graph.unlink(missing_ok=True)
        storage.write_atomically(self._folder / record["object"], content)
        storage.save(self._record_file(record["source"]), record)

    def _record(self, source: str) -> Record | None:
        record: Record | None = storage.load(self._record_file(source))
        return record

    def _record_file(self, source: str) -> Path:
        return self._state.unit_file(self._backend, source, UnitFile.RECORD)
