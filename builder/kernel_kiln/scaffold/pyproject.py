"""`kiln create-pyproject`: the files that let an existing kernel run `build_kernel`."""

import os
from pathlib import Path

from kernel_kiln.compile.cmake.folder import CMAKE_MARK
from kernel_kiln.project.model import BACKENDS, Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import KilnError, resources, storage

# A file with its mark works with Kiln already, and may hold the author's additions.
# Building needs nothing from pyproject.toml, so any will do.
_MARKS = {"setup.py": "from kernel_kiln import", "CMakeLists.txt": CMAKE_MARK, "pyproject.toml": ""}


def pyproject_files() -> dict[str, bytes]:
    folder = resources.TEMPLATES / "pyproject"
    return {name: (folder / name).read_bytes() for name in _MARKS}


def create_pyproject(root: Path, *, force: bool, target: Path | None = None) -> None:
    # Nix runs this for each source, on just the files that it reads.
    read_project(root, has_sources=False)
    root = (target or root).resolve()
    files = pyproject_files()
    for name, mark in _MARKS.items():
        if (root / name).is_file() and mark.encode() in (root / name).read_bytes():
            del files[name]
    write_files(root, files, force=force)


def generated_files(folder: Path) -> dict[Path, bool]:
    """The files with the names that `create_pyproject` writes, and whether each is as written."""
    return {
        path: not path.is_symlink() and path.read_bytes() == content
        for name, content in pyproject_files().items()
        if (path := folder / name).is_file()
    }


def kernel_builder_files(project: Project, folder: Path) -> list[Path]:
    """What only kernel-builder generates, by name. A file that build.toml lists is the author's."""
    names = ["torch-ext/registration.h", *(f"metadata-{backend}.json" for backend in BACKENDS)]
    # Kiln puts an `_ops.py` of its own in every other kind of variant.
    if project.framework != "mlx-noarch":
        names.append(f"{project.package.relative_to(project.root)}/_ops.py")
    listed = {path for section in (project.binding, *project.sections) for path in section.src}
    paths = [folder / name for name in names if name not in listed and (folder / name).is_file()]
    # A link may lead out of the folder.
    return [path for path in paths if path.parent.resolve().is_relative_to(folder.resolve())]


def write_files(root: Path, files: dict[str, bytes], *, force: bool) -> None:
    """Write all of `files`, or none if that would lose something."""
    nearest = next(place for place in (root, *root.parents) if os.path.lexists(place))
    if not nearest.is_dir():
        raise KilnError(f"{nearest} is not a folder; name a folder, or a new path", "path-in-use")
    changed = {}
    for name, content in files.items():
        if not (root / name).is_file() or (root / name).read_bytes() != content:
            _check_path(root, name)
            changed[name] = content
    clashes = [name for name in changed if os.path.lexists(root / name)]
    if clashes and not force:
        raise KilnError(
            f"{root} already has its own {', '.join(clashes)}; move that away, or pass --force",
            "foreign-files",
        )
    for name, content in changed.items():
        # This replaces a link, and leaves its target alone.
        storage.write_atomically(root / name, content)


def _check_path(root: Path, name: str) -> None:
    """Not even --force writes outside the project, or removes a folder."""
    for folder in (root / parent for parent in Path(name).parents[:-1]):
        if folder.is_symlink() or folder.is_file():
            kind = "a link" if folder.is_symlink() else "a file"
            raise KilnError(f"{folder} is {kind}, but must be a folder; move it", "path-in-use")
    if (root / name).is_dir() and not (root / name).is_symlink():
        raise KilnError(f"{root / name} is a folder, but must be a file; move it", "path-in-use")
