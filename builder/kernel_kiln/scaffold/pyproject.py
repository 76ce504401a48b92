"""`kiln create-pyproject`: the files that let an existing kernel run `build_kernel`."""

from pathlib import Path

from kernel_kiln import resources
from kernel_kiln.compile.cmake_folder import CMAKE_MARK
from kernel_kiln.errors import KilnError
from kernel_kiln.project.reader import read_project

# A file with its mark works with Kiln already, and may hold the author's additions.
# Building needs nothing from pyproject.toml, so any will do.
_MARKS = {"setup.py": "from kernel_kiln import", "CMakeLists.txt": CMAKE_MARK, "pyproject.toml": ""}


def pyproject_files() -> dict[str, bytes]:
    folder = resources.TEMPLATES / "pyproject"
    return {name: (folder / name).read_bytes() for name in _MARKS}


def create_pyproject(root: Path, *, force: bool) -> None:
    root = read_project(root).root
    files = pyproject_files()
    for name, mark in _MARKS.items():
        if (root / name).is_file() and mark.encode() in (root / name).read_bytes():
            del files[name]
    write_files(root, files, force=force)


def write_files(root: Path, files: dict[str, bytes], *, force: bool) -> None:
    """Write all of `files`, or none if that would lose something."""
    clashes = [
        name
        for name, content in files.items()
        if (root / name).exists() and (root / name).read_bytes() != content
    ]
    if clashes and not force:
        raise KilnError(
            f"{root} already has its own {', '.join(clashes)}; move that away, "
            "or pass --force to replace it"
        )
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # Never write through a link: its target may lie outside the project.
        path.unlink(missing_ok=True)
        path.write_bytes(content)
