"""`kiln create-pyproject`: the files that let an existing kernel run `build_kernel`."""

from pathlib import Path

from kernel_kiln import resources
from kernel_kiln.errors import KilnError
from kernel_kiln.project.reader import read_project


def pyproject_files() -> dict[str, bytes]:
    folder = resources.TEMPLATES / "pyproject"
    names = ("setup.py", "CMakeLists.txt", "pyproject.toml")
    return {name: (folder / name).read_bytes() for name in names}


def create_pyproject(root: Path, *, force: bool) -> None:
    root = read_project(root).root
    files = pyproject_files()
    # Building does not need it, so a kernel's own is left alone.
    if (root / "pyproject.toml").exists():
        del files["pyproject.toml"]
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
