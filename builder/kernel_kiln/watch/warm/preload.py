"""Import packages before the tests do, in a way that the tests cannot tell.

A conftest.py may set OMP_NUM_THREADS and then import Torch. So a fork hides each package until
something imports it, and checks at that moment that a real import would have given the same.
"""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, NoReturn

from kernel_kiln.util import some_of
from kernel_kiln.watch.warm import Preload, Unfit, Variables, significant

# These read variables while they are imported.
_HIDDEN = ("numpy", "torch", "kernels")
_GPU_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


class _Import(NamedTuple):
    """The variables that an import saw and set, and the warnings that it gave."""

    saw: Variables
    made: Variables
    warned: list[warnings.WarningMessage]


class Preloaded:
    """The packages that the warm process has imported."""

    def __init__(self, wanted: Preload) -> None:
        self._search_path = list(sys.path)
        self._imports: dict[str, _Import] = {}
        self._hidden: dict[str, dict[str, ModuleType]] = {}
        gpu_files = _open_gpu_files()
        for name in wanted.packages:
            if importlib.util.find_spec(name):
                variables = wanted.variables.get(name, significant(os.environ))
                self._imports[name] = _import(name, variables)
        # A fork could use neither.
        if _open_gpu_files() != gpu_files or threading.active_count() > 1:
            raise RuntimeError("an import opened a GPU or started a thread")
        _accept_imported_plugins()
        self.files = {
            name: file
            for name, module in list(sys.modules.items())
            # Some modules import others when they are asked for an attribute.
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        }

    def enter_fork(self, give_up: Callable[[Unfit], NoReturn]) -> None:
        if not self._imports:
            return
        self._give_up = give_up
        self._check_search_path()
        _reseed()
        for name in self._imports.keys() & _HIDDEN:
            members = [each for each in sys.modules if each.partition(".")[0] == name]
            self._hidden[name] = {member: sys.modules.pop(member) for member in members}

        # In the loader, since pytest and its plugins put their own finders first.
        def create_module(loader: SourceFileLoader, spec: ModuleSpec) -> ModuleType | None:
            if spec.name not in self._hidden:
                return None
            vars(loader)["exec_module"] = lambda _: vars(loader).pop("exec_module")
            return self._reveal(spec)

        SourceFileLoader.create_module = create_module  # type: ignore[method-assign, assignment]

    def _reveal(self, spec: ModuleSpec) -> ModuleType:
        name = spec.name
        if spec.origin != self.files[name]:
            self._give_up(Unfit(f"the tests take {name} from {spec.origin}"))
        self._check_search_path()
        self._check_variables(name)
        if name == "torch" and "numpy" in self._hidden:
            importlib.import_module("numpy")
        sys.modules.update(self._hidden.pop(name))
        os.environ.update(self._imports[name].made)
        # Now pytest's filters apply to them.
        for each in self._imports[name].warned:
            module = next((key for key, file in self.files.items() if file == each.filename), name)
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno, module)
        return sys.modules[name]

    def _check_variables(self, name: str) -> None:
        now = significant(os.environ)
        made = {item for each in self._imports.values() for item in each.made.items()}
        differing = (now.items() ^ self._imports[name].saw.items()) - made
        if names := sorted({variable for variable, _ in differing}):
            reason = f"the tests change {some_of(names, 3)} before they import {name}"
            self._give_up(Unfit(reason, dict.fromkeys(self._hidden, now)))

    def _check_search_path(self) -> None:
        added = [folder for folder in sys.path if folder not in self._search_path]
        for name, file in self.files.items():
            if "." not in name and name not in _HIDDEN and PathFinder.find_spec(name, added):
                found = PathFinder.find_spec(name)
                if found and found.origin not in (None, file):
                    self._give_up(Unfit(f"{found.origin} may hide the installed {name}"))


def set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


def _import(name: str, variables: Variables) -> _Import:
    before = dict(os.environ)
    set_environment(variables)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        importlib.import_module(name)
    made = dict(os.environ.items() - variables.items())
    set_environment(before)
    return _Import(variables, made, warned)


def _open_gpu_files() -> list[str]:
    targets = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            targets.append(str(link.readlink()))
    return [target for target in targets if target.startswith(_GPU_FILES)]


def _accept_imported_plugins() -> None:
    """pytest warns of a plugin's package that is imported already, as `kernels` leaves anyio."""
    for entry in importlib.metadata.entry_points(group="pytest11"):
        if module := sys.modules.get(entry.module.partition(".")[0]):
            module.__doc__ = f"{module.__doc__ or ''}\nPYTEST_DONT_REWRITE"


def _reseed() -> None:
    """Otherwise each run would draw the same numbers. Python's `random` sees to itself."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
