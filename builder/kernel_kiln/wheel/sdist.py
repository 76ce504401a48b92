"""A source distribution: the kernel's folder, from which pip can build a wheel."""

import gzip
import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.project.model import Project
from kernel_kiln.project.patterns import GENERATED_FOLDER_MARKS, is_build_output
from kernel_kiln.util import KilnError, process, resources, some_of, storage
from kernel_kiln.variant.shared_files import SharedFiles
from kernel_kiln.wheel.project_table import SDIST_METADATA, ProjectTable

_OUTPUT_FOLDER = "dist"


def write_sdist(project: Project, table: ProjectTable, folder: Path) -> Path:
    root = project.root
    shared = SharedFiles(project)
    # A link's target takes its place, so only a path that leads out by its `..` would be lost.
    if outside := sorted(name for name in shared.needed.values() if name.startswith("../")):
        problem = f"an sdist holds only the kernel's folder, and it needs {some_of(outside)}"
        fix = "reach that through a symbolic link in the folder, or pass --no-sdist"
        raise KilnError(f"{problem}; {fix}", "cannot-package")
    # A project need not commit these.
    files = {path.name: path for path in (resources.TEMPLATES / "pyproject").glob("*.*")}
    listed = {path for section in (project.binding, *project.sections) for path in section.src}
    for name in {*_tracked(root), *listed, *files, "build.toml"}:
        for path in _files_at(root / name):
            files[path.relative_to(root).as_posix()] = path
    files = {name: path for name, path in files.items() if _is_source(project, name)}
    compressed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=compressed, mode="wb", mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for name in sorted(files):
            is_program = os.access(files[name], os.X_OK)
            _add(archive, f"{table.stem}/{name}", files[name].read_bytes(), is_program)
        _add(archive, f"{table.stem}/{SDIST_METADATA}", table.sdist_metadata(), False)
    path = folder / f"{table.stem}.tar.gz"
    storage.write_atomically(path, compressed.getvalue())
    return path


def _tracked(root: Path) -> list[str]:
    """Without git, all but the hidden files."""
    try:
        listing = process.capture(["git", "-C", root, "ls-files", "-z", "--recurse-submodules"])
    except KilnError:
        listing = ""
    names = listing.split("\0")[:-1]
    visible = (path.name for path in root.glob("[!.]*") if not is_build_output(path.name))
    return names if "build.toml" in names else list(visible)


def _files_at(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if path.is_file():
        yield path
        return
    is_made = path.name == "__pycache__" or any((path / m).exists() for m in GENERATED_FOLDER_MARKS)
    if path.is_dir() and not is_made and path.resolve() not in above:
        for child in path.glob("[!.]*"):
            yield from _files_at(child, above | {path.resolve()})


def _is_source(project: Project, name: str) -> bool:
    top = name.partition("/")[0]
    return top not in (_OUTPUT_FOLDER, SDIST_METADATA, "..") and not project.is_generated(name)


def _add(archive: tarfile.TarFile, name: str, content: bytes, is_program: bool) -> None:
    entry = tarfile.TarInfo(name)
    # A wheel of these files cannot have a date before 1980.
    entry.size, entry.mode, entry.mtime = len(content), 0o755 if is_program else 0o644, 315_619_200
    archive.addfile(entry, io.BytesIO(content))
