"""Gather a project's Python modules into one package, and its tests into `tests/`."""

from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.adopt.python import Renaming, python_todos, rewritten
from kernel_kiln.adopt.setup_py import Setup
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.project.files import HEADER_SUFFIXES
from kernel_kiln.util import resources

_TEST_FOLDERS = ("tests", "test")
_NOT_SHIPPED = (*_TEST_FOLDERS, "benchmark", "benchmarks", "docs", "examples", "setup")
_NOT_DATA = (*HEADER_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".cu", ".a", ".o", ".so", ".pyc")


def top_modules(copy: Path, setup: Setup, extensions: list[str]) -> dict[str, Path | None]:
    """The top-level modules, likeliest main one first. An extension has no folder or file."""
    tops = [name.split(".")[0] for name in extensions]
    written = [name.split(".")[0] for name in setup.modules]
    found: dict[str, Path | None] = {}
    for top in (*tops, setup.name.replace("-", "_"), *written):
        if top.isidentifier() and top not in (*_NOT_SHIPPED, *extensions):
            bases = [copy / base / top for base in (setup.package_dir.get("", "."), "src")]
            places = [copy / setup.package_dir[top]] if top in setup.package_dir else bases
            places = [place for place in places if any(place.glob("**/*.py"))]
            places += filter(Path.is_file, (base.with_suffix(".py") for base in bases))
            if places:
                found.setdefault(top, places[0])
    return found | {top: None for top in tops if top not in found}


def places_of(tops: dict[str, Path | None], package: str) -> dict[str, tuple[str, ...]]:
    """The main module becomes the package, and the others go inside it, under a free name."""
    main = package if package in tops else next(iter(tops))
    origin = tops[main]
    entries = origin.iterdir() if origin and origin.is_dir() else ()
    inner = {path.name.removesuffix(".py") for path in entries}
    places: dict[str, tuple[str, ...]] = {}
    for top in tops:
        name = top
        while name in inner or (name != top and name in tops):
            name += "_"
        places[top] = () if top == main else (name,)
        inner.update(places[top])
    return places


def package_files(
    tops: dict[str, Path | None], extensions: list[str], renaming: Renaming, *, has_pybind: bool
) -> dict[str, bytes]:
    """By their paths in the package."""
    files: dict[str, bytes] = {}
    for top, origin in tops.items():
        place = Path(*renaming.places[top])
        if origin and origin.is_dir():
            data = (path for path in _files(origin) if not path.endswith(_NOT_DATA))
            files |= {str(place / path): (origin / path).read_bytes() for path in data}
        elif origin:
            files[_module_file(place)] = origin.read_bytes()
    for path in [path for path in files if path.endswith(".py")]:
        files[path] = rewritten(files[path], renaming, path)
    # Each extension's module is replaced by a Python one, so that its imports still work.
    template = "pybind11.py.in" if has_pybind else "library.py.in"
    stand_in = (resources.TEMPLATES / "init/adopted" / template).read_text()
    for top, *rest in (name.split(".") for name in extensions):
        path = _module_file(Path(*renaming.places[top], *rest))
        files[path] = stand_in.replace("@DOTS@", "." * (path.count("/") + 1)).encode()
    files.setdefault("__init__.py", stand_in.replace("@DOTS@", ".").encode())
    return files


def test_files(copy: Path, renaming: Renaming, todos: Todos) -> dict[str, bytes]:
    """By their paths in the kernel."""
    folder = next((copy / name for name in _TEST_FOLDERS if (copy / name).is_dir()), None)
    files = {}
    for path in _files(folder) if folder else ():
        text = Path(folder or "", path).read_bytes()
        files[f"tests/{path}"] = rewritten(text, renaming, None) if path.endswith(".py") else text
    for pattern in ("test*.py", "*_test.py", "conftest.py"):
        for found in (*copy.glob(pattern), *copy.glob(f"*/{pattern}")):
            if found.parent != folder:
                todo = f"if this is a test, copy it into tests/, and import {renaming.package}"
                todos.add(todos.source / found.relative_to(copy), 1, todo)
    return files


def add_python_todos(files: dict[str, bytes], renaming: Renaming, todos: Todos) -> None:
    for path, text in files.items():
        is_test = path.startswith("tests/")
        if path.endswith(".py"):
            for line, todo in python_todos(text, renaming, is_test=is_test):
                todos.add(path, line, todo)
        elif not is_test and not Path(path).suffix:
            todos.add(path, 1, "pyext cannot name a file without an extension; give it one")
        if path in (f"torch-ext/{renaming.package}/{own}" for own in ("_ops.py", "metadata.json")):
            todos.add(path, 1, "a build writes a file of this name; rename this one")


def _module_file(place: Path) -> str:
    return f"{place}.py" if place.name else "__init__.py"


def _files(folder: Path, inner: Path = Path()) -> Iterator[str]:
    """Follows links, except one that leads back to a folder that holds it."""
    parents = [(folder / above).resolve() for above in (inner, *inner.parents)]
    for path in sorted((folder / inner).iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield str(inner / path.name)
        elif path.is_dir() and not any(each.is_relative_to(path.resolve()) for each in parents):
            yield from _files(folder, inner / path.name)
