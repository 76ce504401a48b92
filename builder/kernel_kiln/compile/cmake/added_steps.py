"""Keep what CMakeLists.txt adds up to date by content, as the launcher does for Kiln's objects.

Ninja runs those commands. Kiln records what each read, and removes an output whose inputs changed.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from kernel_kiln.compile.cmake import ninja_graph
from kernel_kiln.compile.cmake.folder import CMakeFolder
from kernel_kiln.compile.cmake.ninja_graph import Graph, Step
from kernel_kiln.compile.inputs import find_inputs
from kernel_kiln.compile.lookups import Lookups
from kernel_kiln.compile.records import Records
from kernel_kiln.cxx.flags import split_words
from kernel_kiln.util import KilnError, say, storage

_ATTEMPTS = 8


class _StepRecord(TypedDict):
    key: str
    inputs: dict[str, str]
    lookups: Lookups
    # None if the command leaves no such file, as with a custom target. It runs in every build.
    output: str | None


class AddedSteps:
    """The commands that lie between CMakeLists.txt's additions and the library."""

    def __init__(self, folder: CMakeFolder, backend: str) -> None:
        self._folder = folder
        (self._ninja,) = folder.cache_entries("CMAKE_MAKE_PROGRAM")
        self._store = folder.state.added_steps(backend)
        manifests = [folder.path / "build.ninja", folder.path / "CMakeFiles/rules.ninja"]
        self._manifest = [folder.digests.of(path) for path in manifests]
        saved = storage.load(self._store) or {}
        self._has_same_commands = saved.get("manifest") == self._manifest
        if not self._has_same_commands:
            saved["graph"] = ninja_graph.read_graph(self._ninja, folder.path, backend)
        self.graph: Graph = saved["graph"]
        self._records: dict[str, _StepRecord] = saved.get("records", {})
        self._outputs = {folder.path / output for output in self.graph["steps"]}
        # In how many runs each file that a command names has changed.
        self._changes: Counter[str] = Counter()
        self._written_by_link: list[str] = saved.get("written_by_link", [])
        self._has_run = False
        self.own_manifest = ninja_graph.write_own_manifest(folder.path, backend)

    def update(self, records: Records, make: Callable[[list[str]], None]) -> None:
        steps = self.graph["steps"]
        always = [output for output in steps if self._is_always_run(output)]
        must_run = bool(always and not self._has_run) or not self._has_same_commands
        for _ in range(_ATTEMPTS):
            stale = self._stale(records.afresh())
            if not (stale or must_run):
                return
            self._run(stale, records, make)
            must_run = False
        raise KilnError(
            f"the inputs of {min(stale)} keep changing; if a command in CMakeLists.txt writes one "
            "of them, declare it as an OUTPUT or among the BYPRODUCTS",
            "files-changed",
        )

    def link_inputs(self) -> list[str]:
        """What the link is declared to need, and the project's files that its commands name."""
        folder, link = self._folder, self.graph["link"]
        named = set(_named_files(link["command"], folder.root, folder.path))
        named = {path for path in named if not Path(path).is_relative_to(folder.path)}
        return [*link["inputs"], *sorted(named - {*self._written_by_link})]

    def note_link(self, records: Records, mark: Path) -> None:
        """A POST_BUILD command may write a file that it names, which is then no input."""
        named = set(self.link_inputs()) - {*self.graph["link"]["inputs"]}
        self._changes.update(path for path in named if records.edited_since([path], mark))
        self._written_by_link += [path for path in named if self._is_written(path)]
        self._save()

    def are_current(self, records: Records) -> bool:
        return not self._stale(records.afresh())

    def sources(self) -> dict[str, str]:
        """The digest of each file that they read and none of them makes."""
        kept = [self._records[output] for output in self.graph["steps"]]
        read = {path: digest for record in kept for path, digest in record["inputs"].items()}
        return {path: read[path] for path in read if self._folder.root / path not in self._outputs}

    def _is_written(self, path: str) -> bool:
        """A file that changes during one run may have been saved. In two, the command wrote it."""
        return self._changes[path] > 1

    def _is_always_run(self, output: str) -> bool:
        return output in self._records and self._records[output]["output"] is None

    def _stale(self, records: Records) -> set[str]:
        def is_current(output: str, step: Step) -> bool:
            record = self._records.get(output)
            return (
                record is not None
                and record["key"] == _key(records, step)
                and record["output"] == records.digests.of(self._folder.path / output)
                and not records.changed_input(record["inputs"])
                and not records.listings.change_in(record["lookups"])
            )

        return {key for key, step in self.graph["steps"].items() if not is_current(key, step)}

    def _run(self, stale: set[str], records: Records, make: Callable[[list[str]], None]) -> None:
        folder, steps = self._folder, self.graph["steps"]
        self._records = {key: self._records[key] for key in steps.keys() - stale}
        self._save()
        mark = folder.state.added_steps_mark
        storage.write_atomically(mark, b"")
        with self._set_aside(stale):
            before = {output: _status(folder.path / output) for output in steps}
            if steps:
                say("updating what CMakeLists.txt adds")
                make(list(steps))
        # An output that Ninja left alone keeps its record, which may show it to be stale after all.
        ran = [key for key, old in before.items() if not old or old != _status(folder.path / key)]
        discovered = ninja_graph.discovered_inputs(self._ninja, folder.path, ran) if ran else {}
        for output in ran:
            self._records.pop(output, None)
            if record := self._describe(output, discovered.get(output, []), records, mark):
                self._records[output] = record
        self._has_same_commands = self._has_run = True
        self._save()

    def _describe(
        self, output: str, discovered: list[str], records: Records, mark: Path
    ) -> _StepRecord | None:
        """None if an input changed while the command ran."""
        folder, step = self._folder, self.graph["steps"][output]
        named = _named_files(step["command"], folder.root, folder.path)
        undeclared = set(filter(self._is_source, named)) - {*step["inputs"], *discovered}
        self._changes.update(p for p in undeclared if records.edited_since([p], mark))
        listed = [*step["inputs"], *discovered, *(p for p in named if not self._is_written(p))]
        files = [path for path in listed if not (folder.path / path).is_dir()]
        words = split_words(step["command"])
        inputs = find_inputs(records, words, files, folder.path, is_compile=bool(discovered))
        sources = list(filter(self._is_source, [*inputs.digests, *inputs.lookups["unread"]]))
        if records.edited_since(sources, mark):
            return None
        return _StepRecord(
            key=_key(records, step),
            inputs={path: digest for path, digest in inputs.digests.items() if digest},
            lookups=inputs.lookups,
            output=records.digests.of(folder.path / output),
        )

    def _is_source(self, path: str) -> bool:
        absolute = self._folder.root / path
        return absolute not in self._outputs and not absolute.is_relative_to(self._folder.path)

    @contextmanager
    def _set_aside(self, outputs: set[str]) -> Iterator[None]:
        """Remove them. One that lies among the user's files comes back if nothing replaces it."""
        kept = {}
        for path in (self._folder.path / output for output in sorted(outputs)):
            if path.is_file() and not path.resolve().is_relative_to(self._folder.path.resolve()):
                name = storage.fingerprint(str(path))[:8]
                kept[path] = self._folder.state.replaced_outputs / name / path.name
                kept[path].parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, kept[path])
            elif not path.is_dir():
                path.unlink(missing_ok=True)
        try:
            yield
        finally:
            for path, copy in kept.items():
                if not path.exists():
                    shutil.move(copy, path)

    def _save(self) -> None:
        manifest = self._manifest if self._has_same_commands else None
        state = {"manifest": manifest, "graph": self.graph, "records": self._records}
        storage.save(self._store, state | {"written_by_link": self._written_by_link})


def _named_files(command: str, root: Path, folder: Path) -> list[str]:
    """The files that a command names, and so may read undeclared. It starts in `folder`."""
    words = split_words(command)
    cwd, found = folder, set()
    for before, word in zip(["", *words], words, strict=False):
        if before == "cd":
            cwd = cwd / word
        # A path may be a flag's value, or lie in the text of `sh -c`.
        for name in {word, *re.split(r"[\s=,;<>|&@]", word), word.partition("=")[2]} - {""}:
            path = Path(os.path.normpath(cwd / name))
            if any(map(path.is_relative_to, (root, folder))) and os.path.isfile(path):  # noqa: PTH113
                found.add(str(path))
    return sorted(found)


def _key(records: Records, step: Step) -> str:
    return storage.fingerprint([records.context["toolchain"], step])


def _status(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_ctime_ns) if path.exists() else None
