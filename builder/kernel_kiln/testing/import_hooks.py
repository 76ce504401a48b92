"""Import hooks: a second name for a loaded kernel, and a call when `kernels` is imported."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Alias(MetaPathFinder, Loader):
    """Makes `name` and its submodules the same modules that `load` imports under the id."""

    def __init__(self, name: str, load: Callable[[], ModuleType]) -> None:
        self.name = name
        self._load = load

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        top, dot, rest = fullname.partition(".")
        if top != self.name:
            return None
        if rest and importlib.util.find_spec(f"{self._load().__name__}{dot}{rest}") is None:
            return None
        return ModuleSpec(fullname, self)

    def create_module(self, spec: ModuleSpec) -> None:
        # Load now, before Python puts an empty module in sys.modules for the kernel to find.
        self._load()

    def exec_module(self, module: ModuleType) -> None:
        real = self._load().__name__
        importlib.import_module(real + module.__name__.removeprefix(self.name))
        # Python returns what it finds in sys.modules. Enter all submodules now, since a later
        # import of one would overwrite a function of the same name in its package.
        for name, loaded in list(sys.modules.items()):
            if name.partition(".")[0] == real:
                sys.modules[self.name + name.removeprefix(real)] = loaded


class AfterImport(MetaPathFinder, Loader):
    """Importing `kernels` early would make it read its settings before a conftest.py sets them."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname != self._name:
            return None
        specs = (other.find_spec(fullname, None) for other in sys.meta_path if other is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            self._real_loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._real_loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._real_loader
        self._real_loader.exec_module(module)
        self._callback(module)
