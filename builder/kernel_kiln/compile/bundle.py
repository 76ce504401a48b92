"""Copy a project's own shared libraries, so that the variant can hold them.

A process loads one library for each soname. So each copy gets a name from its content, as
auditwheel's do, or a kernel could be served by an older build's library or another kernel's.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.compile.objects import Objects
from kernel_kiln.plan.libraries import SHARED_LIBRARY
from kernel_kiln.toolchain.build_tools import build_tool
from kernel_kiln.toolchain.runtime import RUNTIMES
from kernel_kiln.util import process, storage

_ORIGIN = "$ORIGIN"


class Bundle:
    def __init__(self, objects: Objects) -> None:
        self._objects, self._digests = objects, objects.folder.digests
        self._folder = objects.folder.state.bundled(objects.backend)
        self._record = self._folder.with_suffix(".json")
        self._originals = self._folder.with_suffix(".originals")

    def copies(self) -> list[Path]:
        return sorted(self._folder.glob("*"))

    def originals(self) -> list[str]:
        """Those of the last link. The linker does not report the ones that others need."""
        return storage.load(self._originals) or []

    def update(self, library: SharedLibrary, linked: list[Path]) -> None:
        """Make the copies, and have `library` ask for them. `linked` is what the linker read."""
        originals = self._needed_by(library, linked)
        storage.save(self._originals, sorted(map(str, originals.values())))
        if not originals:
            storage.discard(self._folder)
            return

        def contents() -> dict[str, str | None]:
            return {name: self._digests.of(path) for name, path in originals.items()}

        def made() -> dict[str, str | None]:
            return {path.name: self._digests.of(path) for path in self.copies()}

        def copy() -> dict[str, str | None]:
            storage.discard(self._folder)
            self._folder.mkdir()
            for name, path in originals.items():
                shutil.copyfile(path, self._folder / names[name])
                self._patch(self._folder / names[name], names, "--set-soname", names[name])
            return made()

        before = contents()
        tag = storage.fingerprint([self._objects.project.name, before])[:12]
        names = {name: Path(name).name.replace(".so", f"-{tag}.so", 1) for name in originals}
        storage.memo(
            self._record,
            [tag, self._objects.settings.release],
            copy,
            is_current=lambda saved: saved == made(),
            may_keep=lambda _: contents() == before,
        )
        self._patch(library.path, names)

    def _needed_by(self, library: SharedLibrary, linked: list[Path]) -> dict[str, Path]:
        """By the name under which each is asked for."""
        own = list(filter(self._is_own, (Path(os.path.normpath(path)) for path in linked)))
        folders = [*(path.parent for path in own), *self._objects.plan.libraries.own_folders]
        beside = [
            path for folder in dict.fromkeys(folders) for path in sorted(folder.glob("*.so*"))
        ]
        offered = _by_soname(beside) | _by_soname(own)
        found: dict[str, Path] = {}
        pending = library.needed()
        for name in pending:
            path = offered.get(Path(name).name)
            if path and name not in found and not self._comes_with_framework(name):
                found[name] = path
                pending += SharedLibrary(path).needed()
        return found

    def _is_own(self, path: Path) -> bool:
        libraries, root = self._objects.plan.libraries, self._objects.folder.root
        trees = [self._objects.folder.path, *(root / each.path for each in libraries.subprojects)]
        is_in_tree = any(path.is_relative_to(os.path.normpath(tree)) for tree in trees)
        return is_in_tree or path.parent in libraries.own_folders

    def _comes_with_framework(self, name: str) -> bool:
        """A vendor's folder may hold these too, and a process must have only one of each."""
        folders = self._objects.toolchain.library_folders
        is_runtime = name in RUNTIMES or name.startswith(("libgomp.", "libcuda."))
        return is_runtime or any((folder / Path(name).name).exists() for folder in folders)

    def _patch(self, path: Path, names: dict[str, str], *more: str) -> None:
        objects, library = self._objects, SharedLibrary(path)
        patchelf = build_tool(objects.folder.probes(objects.settings), "patchelf")
        # In a release, no folder of this machine may stay.
        folders = [] if objects.settings.release else library.search_folders()
        kept = [str(folder) for folder in folders if not folder.is_relative_to(path.parent)]
        edits = [["--replace-needed", old, names[old]] for old in library.needed() if old in names]
        # One at a time: some releases of patchelf damage the file otherwise.
        for edit in filter(None, [*edits, more, ["--set-rpath", ":".join([_ORIGIN, *kept])]]):
            process.capture([patchelf, *edit, path])


def _by_soname(paths: Iterable[Path]) -> dict[str, Path]:
    found = {}
    for path in paths:
        # A linker script may have such a name too.
        with suppress(OSError, ValueError):
            if SHARED_LIBRARY.search(path.name):
                found[SharedLibrary(path).soname() or path.name] = path
    return found
