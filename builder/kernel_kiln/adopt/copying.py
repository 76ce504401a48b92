"""A copy of the old project, in which setup.py can write without reaching the original."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

DRAFT_MARK = b"# Drafted by `kiln init --from`.\n"
# Larger files are weights or data.
LARGEST_COPIED = 64 << 20
_GENERATED_MARKS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt")


@dataclass
class ProjectCopy:
    """A copy in `root` of the project in `source`, without its hidden and generated folders."""

    source: Path
    root: Path
    # By their paths in the project.
    _large: list[Path] = field(default_factory=list)

    def fill(self, folder: Path = Path()) -> None:
        (self.root / folder).mkdir()
        for original in (self.source / folder).iterdir():
            if not _is_excluded(original, self.source):
                self._add(original, folder / original.name)

    def link_large_files(self) -> None:
        """Only once setup.py has run, since it would write through the links."""
        for path in self._large:
            copy = self.root / path
            if copy.parent.is_dir() and not os.path.lexists(copy):
                copy.symlink_to(self.source / path)

    def _add(self, original: Path, path: Path) -> None:
        copy = self.root / path
        if original.is_symlink():
            target = Path(os.path.realpath(original))
            is_inside = target.is_relative_to(self.source)
            copy.symlink_to(self.root / target.relative_to(self.source) if is_inside else target)
        elif original.is_dir():
            self.fill(path)
        elif original.stat().st_size <= LARGEST_COPIED:
            # Reading a pipe would never end.
            if original.is_file():
                shutil.copy(original, copy)
        elif ".git" in path.parts:
            # `git describe` needs the packs, and git changes none in place.
            copy.symlink_to(original)
        else:
            self._large.append(path)


@contextmanager
def copy_of(source: Path) -> Iterator[ProjectCopy]:
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        copy = ProjectCopy(source, Path(folder).resolve() / source.name)
        copy.fill()
        # So that a glob of `../common` finds what it would, and can be reported.
        for sibling in source.parent.glob("*"):
            if sibling != source:
                copy.root.with_name(sibling.name).symlink_to(sibling)
        yield copy


def is_draft(folder: Path) -> bool:
    path = folder / "build.toml"
    return path.is_file() and path.read_bytes().startswith(DRAFT_MARK)


def _is_excluded(path: Path, source: Path) -> bool:
    if path.name == "__pycache__" or path in (source / "build", source / "dist"):
        return True
    if path.name == ".git":
        # As a file or a link it leads to the real repository.
        return path.is_symlink() or not path.is_dir()
    is_generated = any(os.path.lexists(path / mark) for mark in _GENERATED_MARKS)
    return is_generated or is_draft(path) or (path.name.startswith(".") and path.is_dir())
