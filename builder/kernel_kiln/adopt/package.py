"""Gather a project's Python modules into one package, and its tests into `tests/`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernel_kiln.adopt.cpp import AdoptedCpp
from kernel_kiln.adopt.python import (
    SELF_MODULE,
    Renaming,
    defined_ops,
    python_todos,
    rewritten,
    unconditional_imports,
)
from kernel_kiln.adopt.setup_py import Setup
from kernel_kiln.adopt.stand_ins import has_bindings, stand_in
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.project.files import HEADER_SUFFIXES
from kernel_kiln.util import some_of

_TEST_FOLDERS = ("tests", "test")
_NOT_SHIPPED = (*_TEST_FOLDERS, "benchmark", "benchmarks", "docs", "examples", "setup")
_NOT_DATA = (*HEADER_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".cu", ".a", ".o", ".so", ".pyc")
_SELF = b'''"""The package itself, which no relative import can name."""

import sys

package = sys.modules[__name__.rpartition(".")[0]]
'''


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


def python_ops(tops: dict[str, Path | None]) -> dict[str, set[str]]:
    """The ops that the package defines in Python, by their namespaces."""
    found: dict[str, set[str]] = {}
    for origin in filter(None, tops.values()):
        for path in [origin / each for each in _files(origin)] if origin.is_dir() else [origin]:
            for namespace, op in defined_ops(path.read_bytes()) if path.suffix == ".py" else ():
                found.setdefault(namespace, set()).add(op)
    return found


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
    tops: dict[str, Path | None], sources: AdoptedCpp, renaming: Renaming, tests: Iterable[bytes]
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
    python = b"\n".join([*(text for path, text in files.items() if path.endswith(".py")), *tests])
    if f"{SELF_MODULE} import".encode() in python:
        files[f"{SELF_MODULE}.py"] = _SELF
    backends = {backend for module in sources.modules for backend in module.backends}
    for module in sources.modules:
        top, *rest = module.name.split(".")
        path = _module_file(Path(*renaming.places[top], *rest))
        is_named = re.search(rb"\b%s\b" % re.escape(Path(path).stem.encode()), python)
        # Code that loads a library may put its name together.
        is_loaded = re.search(rb"load_library|import_module|find_spec", python)
        if has_bindings(module, sources) or is_named or is_loaded or path == "__init__.py":
            files[path] = stand_in(module, sources, backends, path.count("/") + 1)
    files.setdefault("__init__.py", b"from . import _ops  # noqa: F401\n")
    return files


def test_files(copy: Path, renaming: Renaming, todos: Todos) -> dict[str, bytes]:
    """By their paths in the kernel."""
    folder = next((copy / name for name in _TEST_FOLDERS if (copy / name).is_dir()), None)
    files = {}
    for path in _files(folder) if folder else ():
        text = Path(folder or "", path).read_bytes()
        files[f"tests/{path}"] = rewritten(text, renaming, None) if path.endswith(".py") else text
    for pattern in ("test.py", "tests.py", "test_*.py", "*_test.py", "conftest.py"):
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


def add_dependency_todos(files: dict[str, bytes], distributions: list[str], todos: Todos) -> None:
    """`distributions` are those that setup.py requires, and that a kernel cannot."""
    imports = [
        (name.lower(), path, line)
        for path, text in files.items()
        if path.endswith(".py") and not path.startswith("tests/")
        for name, line in unconditional_imports(text)
    ]
    for distribution in distributions:
        problem = f"a kernel cannot depend on {distribution}"
        module = distribution.lower().replace("-", "_")
        places = [(path, line) for name, path, line in imports if name == module]
        if places:
            others = some_of([f"{path}:{line}" for path, line in places[1:]])
            fix = "import it in the functions that need it, or the kernel will not load without it"
            todos.add(*places[0], f"{problem}; {fix}{f'. See also {others}' if places[1:] else ''}")
        else:
            todos.note(f"{problem}, so its users must install that themselves if they need it")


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
