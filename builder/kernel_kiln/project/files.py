"""The files of a project's folder: its Python package, and its headers."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

from kernel_kiln.project.config_file import ConfigError, first_errors, parse, read_text
from kernel_kiln.project.data import UNREADABLE_HINT, DataDigests, DataFile, data_file
from kernel_kiln.project.model import Project, Section
from kernel_kiln.project.patterns import GENERATED_FOLDER_MARKS, is_build_output, is_shared, is_top
from kernel_kiln.project.source_checks import BAD_LINK_HINT, document_source_errors, source_errors
from kernel_kiln.util import KilnError

# The files that go into a variant, by their path there. Only Python is held in memory.
Package = Mapping[str, bytes | DataFile]
# A variant has these beside its package, and its digest leaves them out.
METADATA_FILES = ("metadata.json", "metadata.json.sigstore")
HEADER_SUFFIXES = (
    *(".cuh", ".h", ".hh", ".hpp", ".hxx"),
    *(".def", ".inc", ".inl", ".ipp", ".tcc", ".tpp"),
)


def check_sources(
    project: Project, sections: Iterable[Section], *, are_generated: bool = False
) -> None:
    """Until the `[generate]` commands have run, their outputs may be absent."""
    lists = {
        tuple(s.title.split(".", 1)): [
            p for p in s.src if are_generated or not project.is_generated(p)
        ]
        for s in sections
    }
    by_section = (source_errors(project.root, key, src) for key, src in lists.items())
    if errors := first_errors(chain.from_iterable(by_section)):
        path = project.root / "build.toml"
        text = read_text(path)
        # Only the file itself shows an entry's line, since a pattern may stand for many.
        written = document_source_errors(project.root, parse(path, text))
        placed = first_errors(error for error in written if error.key[:-2] in lists)
        raise ConfigError(path, text, placed or errors)


def read_package(project: Project) -> Package:
    files = _checked_files(project)
    data = {name: path for name, path in files.items() if not name.endswith(".py")}
    digests = DataDigests(project.root, sum(path.stat().st_size for path in data.values()))
    package: Package = {
        name: data_file(path, digests) if name in data else path.read_bytes()
        for name, path in files.items()
    }
    digests.save()
    return package


def read_python(project: Project) -> Package:
    """The package without its data files, which are not even opened."""
    files = _checked_files(project)
    return {name: path.read_bytes() for name, path in files.items() if name.endswith(".py")}


def _checked_files(project: Project) -> dict[str, Path]:
    init = project.package / "__init__.py"
    if not init.is_file():
        raise KilnError(f"{init} is missing; it is the kernel's Python package", "missing-source")
    files = package_files(project)
    for name in METADATA_FILES:
        if name in files:
            message = f"{files[name]} clashes with the variant's own; rename it"
            raise KilnError(message, "bad-package")
    return files


def package_files(project: Project, *, left_out: bool = False) -> dict[str, Path]:
    """The files that go into a variant, by their path there. `left_out` gives the others."""
    extensions = {"py", *(extension.lstrip(".") for extension in project.pyext)} - {"pyi"}
    suffixes = tuple(f".{extension}" for extension in extensions)
    files = {}
    for path in _walk(project.package):
        # Editors keep their locks and swap files in hidden files, and Nix is given none.
        is_hidden = path.name.startswith(".")
        if not is_hidden and not path.exists():
            raise KilnError(f"{path} links to nothing; {BAD_LINK_HINT}", "missing-source")
        is_wanted = not is_hidden and (project.noarch or path.name.endswith(suffixes))
        # Reading a pipe or a device would never end.
        if is_wanted != left_out and path.is_file():
            files[path.relative_to(project.package).as_posix()] = path
    return files


def _walk(package: Path) -> Iterator[Path]:
    """Skip bytecode: the loader's digest ignores it, so a variant must not have any."""
    for folder, subfolders, names in os.walk(package, onerror=_refuse_unreadable, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        for link in filter(Path.is_symlink, (Path(folder, name) for name in subfolders)):
            if any(above.resolve().is_relative_to(link.resolve()) for above in link.parents):
                raise KilnError(f"{link} links to a folder that holds it; remove it", "bad-package")
        yield from (Path(folder, name) for name in names if not name.endswith(".pyc"))


def _refuse_unreadable(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        cause = f"cannot read {error.filename} ({error.strerror})"
        raise KilnError(f"{cause}, so files would be missing; {UNREADABLE_HINT}", "os-error")


def list_headers(root: Path, search_folders: Iterable[str]) -> list[str]:
    """List the headers in the project, and in folders outside it that its sources search.

    A compiler reports the headers that it read, but a new one can shadow any of them.
    """
    return list_files(root, search_folders, HEADER_SUFFIXES)


def list_files(root: Path, search_folders: Iterable[str], suffixes: tuple[str, ...]) -> list[str]:
    """Leave out hidden files, environments, what builds make, and kernels in a shared folder."""
    found = []
    # Each folder comes with the real folders above it, because links can form loops.
    pending = [(folder, frozenset[int]()) for folder in {".", *search_folders}]
    seen = {folder for folder, _ in pending}
    while pending:
        folder, above = pending.pop()
        try:
            inode, entries = (root / folder).stat().st_ino, list(os.scandir(root / folder))
        except OSError:
            continue
        is_generated = folder != "." and any(e.name in GENERATED_FOLDER_MARKS for e in entries)
        if is_generated or inode in above:
            continue
        at_top = is_top(root, folder)
        if at_top and above and is_shared(folder):
            continue
        for entry in entries:
            path = entry.name if folder == "." else f"{folder}/{entry.name}"
            if entry.name.startswith(".") or path == "build" or path in seen:
                continue
            if at_top and is_shared(folder) and is_build_output(entry.name):
                continue
            if entry.name.endswith(suffixes):
                found.append(path)
            # Links at the top lead to releases and data sets, which can be very large.
            elif entry.is_dir(follow_symlinks=not at_top):
                pending.append((path, above | {inode}))
    return sorted(found)
