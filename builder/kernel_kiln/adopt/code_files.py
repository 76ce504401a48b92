"""The C++ and CUDA files of a project, while they are rewritten."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kernel_kiln.adopt.outline import outline_of
from kernel_kiln.adopt.setup_py import Setup, is_outside
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.cxx.includes import Include, IncludePath, includes_in
from kernel_kiln.project.files import list_headers
from kernel_kiln.util import resources


@dataclass
class Module:
    """An extension, on all the backends that have it."""

    name: str
    # For each backend, its sources and the project's files that they include.
    by_backend: dict[str, set[str]] = field(default_factory=dict)
    # The functions that were renamed, from the new name to the old.
    old_names: dict[str, str] = field(default_factory=dict)

    @property
    def backends(self) -> set[str]:
        return set(self.by_backend)

    @cached_property
    def files(self) -> set[str]:
        return set().union(*self.by_backend.values())

    def always_has(self, path: str) -> bool:
        return all(path in files for files in self.by_backend.values())


class CodeFiles:
    """Texts are in Latin-1, so that every byte survives in any encoding."""

    def __init__(self, copy: Path, setups: Mapping[str, Setup], todos: Todos) -> None:
        self._copy, self._todos = copy, todos
        self.texts: dict[str, str] = {}
        # Files that Kiln writes for the project.
        self.added: dict[str, str] = {}
        self._pending: list[tuple[str, str, str]] = []
        modules: dict[str, Module] = {}
        for backend, setup in setups.items():
            for extension in setup.extensions:
                module = modules.setdefault(extension.name, Module(extension.name))
                followed = self._follow(extension.sources, extension.include_folders)
                module.by_backend[backend] = set(followed)
        self.modules = list(modules.values())

    def add_header(self, name: str) -> str:
        """Add one of Kiln's, where every source finds it. Return the name to include it by."""
        template = resources.TEMPLATES / f"init/adopted/{name}.in"
        while name in self._header_names:
            name = f"kiln_{name}"
        self.added[f"csrc/{name}"] = template.read_text("latin-1")
        return name

    @cached_property
    def _header_names(self) -> set[str]:
        return {Path(path).name for path in list_headers(self._copy, [])}

    def add_todo(self, path: str, code: str, todo: str) -> None:
        """Its line is that of `code` once all edits are made."""
        self._pending.append((path, code, todo))

    def finish(self) -> dict[str, bytes]:
        for path, code, todo in self._pending:
            text = self.texts[path]
            start = text.find(code) if code in text else text.find(code.partition("\n")[0])
            self._todos.add(path, text.count("\n", 0, max(start, 0)) + 1, todo)
        return {path: text.encode("latin-1") for path, text in (self.texts | self.added).items()}

    def _follow(self, sources: list[str], folders: list[str]) -> Iterator[str]:
        yield from sources
        for path, include, header in IncludePath(folders, self._copy).follow(sources, self._read):
            if header and not is_outside(header):
                yield header
            elif header and not header.startswith("/usr/"):
                line = outline_of(self.texts[path]).line_at(include.offset)
                todo = f"{include.name} is outside the project; copy it in"
                self._todos.add(self._todos.source / path, line, todo)

    def _read(self, path: str) -> Iterator[Include]:
        if is_outside(path):
            return
        if path not in self.texts:
            self.texts[path] = (self._copy / path).read_bytes().decode("latin-1")
        for include in includes_in(outline_of(self.texts[path]).uncommented):
            # A header beside the file is copied even if it is included in angle brackets.
            name = os.fsdecode(include.name.encode("latin-1"))
            yield include._replace(name=name, is_quoted=True)
