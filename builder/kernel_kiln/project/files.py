"""The files of a project's folder: its Python package, and its headers."""

import os
from collections.abc import Iterable
from pathlib import Path

from kernel_kiln.errors import KilnError
from kernel_kiln.project.model import Project, Section
from kernel_kiln.project.reader import report

_GENERATED_FOLDER_MARKS = {"CMakeCache.txt", "pyvenv.cfg", "conda-meta", "kiln-state"}
_HEADER_SUFFIXES = {"cuh", "def", "h", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tcc", "tpp"}


def check_sources(project: Project, sections: Iterable[Section]) -> None:
    faults = []
    for section in sections:
        for path in section.src:
            if Path(path).is_absolute() or path.split("/")[0] == "..":
                faults.append(f"{section.title}.src: {path!r} must lie inside the kernel's folder")
            elif not (project.root / path).is_file():
                faults.append(f"{section.title}.src: there is no file {path!r}; mend or remove it")
    if faults:
        raise report(project.root / "build.toml", faults)


def read_package(project: Project) -> dict[str, bytes]:
    """Return the contents of the files that go into a variant, by their path there."""
    package = project.package
    if not (package / "__init__.py").is_file():
        raise KilnError(f"{package / '__init__.py'} is missing; it is the kernel's Python package")
    suffixes = tuple(f".{extension}" for extension in {"py", *project.pyext} - {"pyi"})
    files = {}
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for name in names:
            path = Path(folder, name)
            wanted = not name.endswith(".pyc") if project.noarch else name.endswith(suffixes)
            # Editors leave dangling links as locks.
            if wanted and path.is_file():
                files[path.relative_to(package).as_posix()] = path.read_bytes()
    if "metadata.json" in files:
        raise KilnError(f"{package / 'metadata.json'} clashes with the variant's own; rename it")
    return files


def list_headers(root: Path, search_folders: Iterable[str]) -> list[str]:
    """List the headers in the project, and in folders outside it that its sources search.

    A compiler reports the headers that it read, but a new one can shadow any of them.
    """
    found = []
    pending = sorted({".", *search_folders})
    seen = set(pending)
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(root / folder))
        except OSError:
            continue
        if folder != "." and any(entry.name in _GENERATED_FOLDER_MARKS for entry in entries):
            continue
        for entry in entries:
            path = entry.name if folder == "." else f"{folder}/{entry.name}"
            if entry.name.startswith(".") or path == "build" or path in seen:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(path)
            elif entry.name.rpartition(".")[2] in _HEADER_SUFFIXES:
                found.append(path)
    return sorted(found)
