"""Which files and folders of a project a watch looks at."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kernel_kiln.project.files import HEADER_SUFFIXES, package_files
from kernel_kiln.project.model import COMPILED_SUFFIXES, Project
from kernel_kiln.project.named_inputs import named_inputs
from kernel_kiln.project.patterns import GENERATED_FOLDER_MARKS, is_build_output, is_shared, is_top
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import BuildState, KilnError, storage
from kernel_kiln.util.paths import can_normalise
from kernel_kiln.variant.metadata import METADATA_FILE
from kernel_kiln.variant.shared_files import SharedFiles

SUFFIXES = (
    *(*HEADER_SUFFIXES, *COMPILED_SUFFIXES, ".py", ".toml", ".cmake"),
    *("CMakeLists.txt", "pytest.ini"),
)
_SKIPPED = ("__pycache__", "node_modules")


@dataclass
class Watched:
    """Absolute paths. A file need not exist."""

    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    # A new file in these may matter whatever its suffix.
    packages: list[str] = field(default_factory=list)

    def add_project(self, root: Path) -> None:
        self._walk(root, ".")
        with suppress(KilnError, OSError):
            project = read_project(root)
            self.packages.append(str(project.package))
            self._walk(root, str(project.package))
            for section in (project.binding, *project.sections):
                self.files.update(absolute(root, path) for path in section.src)
                # A wildcard may come to match another file beside a shared source.
                beside = {path.rpartition("/")[0] for path in section.src if is_shared(path)}
                for folder in (*section.include, *beside):
                    self._walk(root, folder)
            for library in project.header_libraries.values():
                if library.path and is_shared(folder := os.path.normpath(library.path)):
                    self._walk(root, folder)
            for subproject in project.cmake_libraries.values():
                self._walk(root, subproject.path)
            self._add_named(project)
            self.files.update(map(str, package_files(project).values()))
            # A build writes these, and would only start itself again.
            if project.generators:
                inner = {path: path.removeprefix(f"{root}/") for path in self.files}
                self.files -= {path for path in inner if project.is_generated(inner[path])}

    def _add_named(self, project: Project) -> None:
        paths = (absolute(project.root, name) for name in named_inputs(project))
        self.files.update(filter(os.path.isfile, paths))
        # A new file of any kind may be a generator's input.
        for entry in (entry for each in project.generators for entry in each.inputs):
            folder = os.path.normpath(re.sub(r"[^/]*[*?].*", "", entry))
            if (project.root / folder).is_dir():
                self._walk(project.root, folder)
                self.packages.append(absolute(project.root, folder))

    def merge(self, other: "Watched") -> None:
        self.files |= other.files
        self.folders |= other.folders
        self.packages += other.packages

    def _walk(self, root: Path, start: str) -> None:
        """Leave out hidden files, environments, what builds make, and other kernels."""
        top = absolute(root, start)
        # Each folder comes with the real folders above it, because links can form loops.
        pending = [(top, frozenset[int]())]
        while pending:
            folder, above = pending.pop()
            if folder in self.folders:
                continue
            try:
                inode, entries = Path(folder).stat().st_ino, list(os.scandir(folder))
            except OSError:
                continue
            at_root = folder == top and is_top(root, start)
            is_generated = not at_root and any(e.name in GENERATED_FOLDER_MARKS for e in entries)
            is_kernel = above and is_shared(start) and any(e.name == "build.toml" for e in entries)
            if is_generated or is_kernel or inode in above:
                continue
            self.folders.add(folder)
            for entry in entries:
                name = entry.name
                if name.startswith(".") or name in _SKIPPED or (at_root and is_build_output(name)):
                    continue
                if name.endswith(SUFFIXES):
                    self.files.add(entry.path)
                    continue
                # Links at the top lead to releases and data sets, which can be very large.
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=not at_root):
                        pending.append((entry.path, above | {inode}))


def read_by_last_build(root: Path) -> set[str]:
    """These may lie anywhere, and have any suffix. The toolchain's are not among them."""
    files: set[str] = set()
    focused = [BuildState(folder).focused_variants for folder in root.glob("_cmake_build*")]
    for path in (p for each in (root / "build", *focused) for p in each.glob(f"*/{METADATA_FILE}")):
        with suppress(KeyError, TypeError):
            names = storage.load(path)["kiln"]["sources"]["compiled"]["files"]
            files.update(absolute(root, name) for name in names)
    return files


def shared_by_text(root: Path) -> set[str]:
    """The files outside the kernel's folder that its sources name, directly or not."""
    try:
        return {str(path) for path in SharedFiles(read_project(root)).needed if path.is_file()}
    except (KilnError, OSError):
        return set()


def absolute(root: Path, path: str) -> str:
    rooted = str(root / path)
    return os.path.normpath(rooted) if can_normalise(rooted) else os.path.realpath(rooted)
