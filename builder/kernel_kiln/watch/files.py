"""Which files and folders of a project a watch looks at."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kernel_kiln.project.files import HEADER_SUFFIXES, package_files
from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.project.patterns import GENERATED_FOLDER_MARKS, is_build_output
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import BuildState, KilnError, storage
from kernel_kiln.variant.metadata import METADATA_FILE

SUFFIXES = (*HEADER_SUFFIXES, *LANGUAGES, ".py", ".toml", "CMakeLists.txt", "pytest.ini")
_SKIPPED = ("__pycache__", "node_modules")


@dataclass
class Watched:
    """Absolute paths. A file need not exist."""

    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    # A new file in these may matter whatever its suffix.
    packages: list[str] = field(default_factory=list)

    def add_project(self, root: Path) -> None:
        self._walk(str(root), is_root=True)
        with suppress(KilnError, OSError):
            project = read_project(root)
            self.packages.append(str(project.package))
            self._walk(str(project.package))
            for section in (project.binding, *project.sections):
                self.files.update(absolute(root, path) for path in section.src)
                for folder in section.include:
                    self._walk(absolute(root, folder))
            self.files.update(map(str, package_files(project).values()))

    def _walk(self, top: str, is_root: bool = False) -> None:
        """Leave out hidden files, environments, and what builds make."""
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
            at_root = is_root and folder == top
            is_generated = not at_root and any(e.name in GENERATED_FOLDER_MARKS for e in entries)
            if is_generated or inode in above:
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


def absolute(root: Path, path: str) -> str:
    return os.path.normpath(root / path)
