"""Draft a kernel in a folder of its own. The old project is only read."""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernel_kiln.adopt import build_toml, package
from kernel_kiln.adopt.cpp import adopt_sources
from kernel_kiln.adopt.extensions import with_usable_sources
from kernel_kiln.adopt.left_out import report_left_out
from kernel_kiln.adopt.licenses import NO_LICENSE, OWN_LICENSE, license_files, license_of
from kernel_kiln.adopt.pybind11 import PYTHON_MODULE
from kernel_kiln.adopt.python import Renaming
from kernel_kiln.adopt.setup_py import Setup, record
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.project.validators import as_table
from kernel_kiln.scaffold.init import compiled_backends, kernel_name, template_files, write_project
from kernel_kiln.util import Diagnostic, KilnError
from kernel_kiln.wheel.project_table import LICENSE_FILES

TODO_FILE = "TODO.md"
DRAFT_MARK = b"# Drafted by `kiln init --from`.\n"
# Larger files are weights or data.
LARGEST_COPIED = 64 << 20
_GENERATED_MARKS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt")


def adopt_project(
    source: Path,
    root: Path | None,
    repo_id: str | None,
    backends: list[str],
    license_name: str | None,
    *,
    force: bool,
) -> tuple[Path, Todos]:
    """Return the kernel's folder, and what its owner must do and know."""
    source = source.resolve()
    if not (source / "setup.py").is_file():
        raise KilnError(f"no setup.py in {source}; give --from a cpp_extension project", "usage")
    # Check the arguments before setup.py runs.
    backends = compiled_backends(backends)
    if repo_id is not None:
        kernel_name(repo_id, [])
    if root:
        _require_own_folder(source, root)
    todos = Todos(source)
    with _copy_of(source) as copy:
        found = record(copy.root, todos)
        copy.link_large_files()
        setups = {backend: found[backend] for backend in backends if backend in found}
        if not setups:
            raise KilnError(f"{source} builds for {min(found)} only; drop --backends", "usage")
        setups = with_usable_sources(copy.root, setups, todos)
        name, files = _draft(copy.root, setups, repo_id, license_name, todos)
    root = root or Path(name)
    _require_own_folder(source, root)
    if listed := todos.listed():
        items = "".join(f"- [ ] {todo}\n" for todo in listed)
        files[TODO_FILE] = f"# Left to do by hand\n\n{items}".encode(errors="replace")
    write_project(root, files, force=force)
    return root, todos


def _require_own_folder(source: Path, root: Path) -> None:
    """Not even --force writes among the project's files. An earlier draft is not one of them."""
    place = root.resolve()
    is_new = not any(place.glob("*")) or _is_draft(place)
    if source.is_relative_to(place) or (place.is_relative_to(source) and not is_new):
        message = f"{place} holds files of the old project, which the draft would replace"
        hint = f"name a new folder, as in `kiln init {source}-kernel --from {source}`"
        raise KilnError(Diagnostic("usage", message, hint=hint))


def _draft(
    copy: Path, setups: dict[str, Setup], repo_id: str | None, license: str | None, todos: Todos
) -> tuple[str, dict[str, bytes]]:
    setup = _with_pyproject(list(setups.values())[-1], copy / "pyproject.toml")
    extensions = list(dict.fromkeys(e.name for each in setups.values() for e in each.extensions))
    tops = package.top_modules(copy, setup, extensions)
    name = kernel_name(repo_id, [*tops, setup.name, copy.name])
    python_name = name.replace("-", "_")
    license_name = license or license_of(copy, setup.license)

    general = {"name": name, "version": 1, "edition": 6, "license": license_name}
    tables: build_toml.Tables = {"general": {**general, "backends": list(setups)}}
    if repo_id:
        tables["general.hub"] = {"repo-id": repo_id}
    unavailable = build_toml.add_python_depends(tables, setup.requires)
    source_tables, prebuilt = build_toml.source_tables(copy, setups, todos)
    tables |= source_tables
    sources = adopt_sources(copy, setups, package.python_ops(tops), todos)
    if PYTHON_MODULE in sources.added:
        tables["torch"]["src"] = [PYTHON_MODULE]
    report_left_out(copy, sources.files, todos)

    places = package.places_of(tops, python_name)
    moved = sources.registered.moved_namespaces
    renaming = Renaming(python_name, places, moved, setup.name, setup.version)
    python = package.test_files(copy, renaming, todos)
    modules = package.package_files(tops, sources, renaming, python.values())
    suffixes = {Path(path).suffix[1:] for path in modules} - {""}
    if suffixes - {"py", "pyi"}:
        tables["torch"]["pyext"] = sorted(suffixes)
    python |= {f"torch-ext/{python_name}/{path}": text for path, text in modules.items()}
    package.add_python_todos(python, renaming, todos)
    package.add_dependency_todos(python, unavailable, todos)

    for path in (*(sources.files.keys() - sources.added), *prebuilt):
        # A C source may have been copied as C++.
        if not any((todos.source / each).exists() for each in (path, path.removesuffix("pp"))):
            fix = "keep it, or give its command in a [generate] table of build.toml"
            todos.add(path, 1, f"setup.py generated this file, and nothing will again; {fix}")
    toml = DRAFT_MARK + build_toml.toml(tables)
    if license_name == NO_LICENSE:
        line = toml.partition(b"\nlicense = ")[0].count(b"\n") + 2
        todos.add("build.toml", line, "the project has no licence file, and names none; give one")
    elif license_name == OWN_LICENSE and not license:
        todos.note(f'the licence file is not a standard text, so build.toml says "{OWN_LICENSE}"')
    licenses = [path for pattern in LICENSE_FILES for path in copy.glob(pattern) if path.is_file()]
    licenses += license_files(copy)
    return name, {
        **template_files(["common"], name, repo_id, list(setups), license_name),
        **{path.name: path.read_bytes() for path in licenses},
        **{path: (copy / path).read_bytes() for path in prebuilt},
        **sources.files,
        **python,
        "build.toml": toml,
    }


def _with_pyproject(setup: Setup, path: Path) -> Setup:
    """The [project] table says what some setup.py files do not."""
    try:
        document = tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}
    except ValueError as error:
        raise KilnError(f"the old pyproject.toml is invalid: {error}", "cannot-adopt") from None
    declared = as_table(document.get("project"))
    stated = declared.get("license", setup.license)
    stated = stated.get("text") if isinstance(stated, dict) else stated
    requires = declared.get("dependencies")
    return replace(
        setup,
        name=str(declared.get("name", setup.name)),
        version=str(declared.get("version", setup.version)),
        # Some projects give the licence's whole text.
        license=stated if isinstance(stated, str) and stated.isprintable() else "",
        requires=[*setup.requires, *map(str, requires if isinstance(requires, list) else ())],
    )


@dataclass
class _ProjectCopy:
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
def _copy_of(source: Path) -> Iterator[_ProjectCopy]:
    """In the copy, setup.py can write without reaching the original."""
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        copy = _ProjectCopy(source, Path(folder).resolve() / source.name)
        copy.fill()
        # So that a glob of `../common` finds what it would, and can be reported.
        for sibling in source.parent.glob("*"):
            if sibling != source:
                copy.root.with_name(sibling.name).symlink_to(sibling)
        yield copy


def _is_draft(folder: Path) -> bool:
    path = folder / "build.toml"
    return path.is_file() and path.read_bytes().startswith(DRAFT_MARK)


def _is_excluded(path: Path, source: Path) -> bool:
    if path.name == "__pycache__" or path in (source / "build", source / "dist"):
        return True
    if path.name == ".git":
        # As a file or a link it leads to the real repository.
        return path.is_symlink() or not path.is_dir()
    is_generated = any(os.path.lexists(path / mark) for mark in _GENERATED_MARKS)
    return is_generated or _is_draft(path) or (path.name.startswith(".") and path.is_dir())
