"""Let a suite have a package or module with the name of an installed one, such as tests/kernels/.

pytest would import that as `kernels`, which hides either the suite's package or the loader. So the
suite's package is imported under a private name, and the plain name means the installed one. Only
import statements in the suite's own files can still reach the suite's package by the plain name.
"""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from kernel_kiln.project.model import Project


@dataclass
class SuiteModule:
    """A module or package of the suite that has the name of another one."""

    name: str
    # The file or the folder.
    path: Path
    # The name that it is imported under.
    private_name: str
    # The kernel's package, if it has the kernel's name.
    kernel: Path | None

    def is_meant(self, name: str, fromlist: Sequence[str], importer: Path) -> bool:
        """Whether an import in the suite asks for something that only this module has."""
        inner = name.split(".")[1:2] or fromlist
        if any(self.has_submodule(each) for each in inner):
            return not (self.kernel and any(_has_module(self.kernel, each) for each in inner))
        source = self.path / "__init__.py" if self.path.is_dir() else self.path
        # A helper may be named after the library that it wraps, and import that.
        if self.kernel or "." in name or importer == source:
            return False
        return source.is_file() and bool(source.read_bytes().strip())

    def has_submodule(self, name: str) -> bool:
        return _has_module(self.path, name)

    def installed_attribute(self, name: str) -> Any:
        """What the suite's module lacks, as in `from kernels import get_kernel, my_helper`."""
        if name.startswith("__") or self.has_submodule(name):
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
        return getattr(importlib.import_module(self.name), name)


class ShadowingModules(MetaPathFinder):
    """Finds such modules, and patches pytest's imports and the suite's to keep them apart."""

    def __init__(
        self, projects: list[Project], aliased: list[Project], patches: pytest.MonkeyPatch
    ) -> None:
        self._projects = projects
        self._kernels = {project.python_name: project.package for project in aliased}
        # The folders from which the suite's modules are imported, with the shadows in each.
        self._roots: dict[Path, dict[str, SuiteModule]] = {}
        self._installed: set[str] = set()
        self._patches = patches
        self._usual_import: Callable[..., ModuleType] | None = None

    def install(self, config: pytest.Config) -> None:
        self._patches.setattr(sys, "meta_path", [self, *sys.meta_path])
        # No hook lets a plugin choose the name of a test module or of a conftest.py.
        for caller in map(importlib.import_module, ("_pytest.config", "_pytest.python")):
            if usual := getattr(caller, "import_path", None):
                self._patches.setattr(caller, "import_path", self._wrap_import_path(usual))
        project_roots = [project.root for project in self._projects]
        for entry in [*config.getini("pythonpath"), *sys.path]:
            # Any other folder may be there in order to replace an installed package.
            folder = Path(entry).resolve()
            if folder in project_roots or folder.name.startswith("test"):
                self._shadows_in(folder)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_shadowed = path is None and fullname in self._installed
        return self._find_installed(fullname) if is_shadowed else None

    def _find_installed(self, name: str) -> ModuleSpec | None:
        elsewhere = [entry for entry in sys.path if Path(entry).resolve() not in self._roots]
        spec = (
            BuiltinImporter.find_spec(name)
            or FrozenImporter.find_spec(name)
            or PathFinder.find_spec(name, elsewhere)
        )
        # Editable installs have finders of their own, which come last.
        for finder in sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]:
            if not (spec and spec.origin):
                spec = finder.find_spec(name, None)
        return spec if spec and spec.origin else None

    def _shadows_in(self, root: Path) -> dict[str, SuiteModule]:
        if root not in self._roots and any(root.is_relative_to(p.root) for p in self._projects):
            self._roots[root] = {}
            for path in sorted(root.glob("*")):
                if self._is_shadow(path):
                    self._add(root, path)
        return self._roots.get(root, {})

    def _is_shadow(self, path: Path) -> bool:
        name = path.stem
        is_module = path.suffix == ".py" or (path.is_dir() and not path.suffix)
        # Many packages install their `tests` by mistake, and nothing imports those.
        if not is_module or not name.isidentifier() or name in ("conftest", "test", "tests"):
            return False
        if name.startswith("__") or any(path == project.package for project in self._projects):
            return False
        if name in self._kernels:
            return True
        spec = self._find_installed(name)
        return bool(spec and not Path(spec.origin or "").is_relative_to(path))

    def _add(self, root: Path, path: Path) -> None:
        name, holder = path.stem, f"_kiln_suite{list(self._roots).index(root)}"
        if not self._roots[root]:
            spec = ModuleSpec(holder, None, is_package=True)
            spec.submodule_search_locations = [str(root)]
            self._patches.setitem(sys.modules, holder, importlib.util.module_from_spec(spec))
        kernel = self._kernels.get(name)
        self._roots[root][name] = SuiteModule(name, path, f"{holder}.{name}", kernel)
        if not kernel:
            self._installed.add(name)
        if self._usual_import is None:
            self._usual_import = builtins.__import__
            self._patches.setattr(builtins, "__import__", self._import)

    def _wrap_import_path(self, usual: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
        def import_path(path: Path, **options: Any) -> ModuleType:
            __tracebackhide__ = True
            file, mode = Path(path).absolute(), options.get("mode", "prepend")
            mode = getattr(mode, "value", mode)
            root = file.parent
            while (root / "__init__.py").is_file() and root.name.isidentifier():
                root = root.parent
            # This mode names a file outside any package after its path.
            if mode == "importlib" and root == file.parent and file.is_relative_to(options["root"]):
                root = options["root"]
            parts = file.with_suffix("").relative_to(root).parts
            shadow = self._shadows_in(root.resolve()).get(parts[0])
            if shadow is None:
                return usual(path, **options)
            # As pytest would, so that the suite finds its other helpers.
            if mode != "importlib" and str(root) not in sys.path:
                sys.path.insert(0 if mode == "prepend" else len(sys.path), str(root))
            name = ".".join([shadow.private_name, *parts[1:]]).removesuffix(".__init__")
            return importlib.import_module(name)

        return import_path

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        __tracebackhide__ = True
        assert self._usual_import is not None
        importer = (globals or {}).get("__file__")
        shadow = self._meant(name, fromlist or (), importer) if importer and not level else None
        if shadow is None:
            return self._usual_import(name, globals, locals, fromlist, level)
        private_name = shadow.private_name + name.removeprefix(shadow.name)
        module = self._usual_import(private_name, globals, locals, fromlist, 0)
        top = sys.modules[shadow.private_name]
        vars(top).setdefault("__getattr__", shadow.installed_attribute)
        return module if fromlist else top

    def _meant(self, name: str, fromlist: Sequence[str], importer: str) -> SuiteModule | None:
        top = name.partition(".")[0]
        found = [shadows[top] for shadows in self._roots.values() if top in shadows]
        if not found or not self._is_suite(file := Path(importer).resolve()):
            return None
        # Two suites in one run may each have their own.
        found.sort(key=lambda shadow: not file.is_relative_to(shadow.path.parent))
        return next((shadow for shadow in found if shadow.is_meant(name, fromlist, file)), None)

    def _is_suite(self, file: Path) -> bool:
        """A project's folder holds its package, its builds and perhaps an environment too."""
        is_ours = any(file.is_relative_to(project.root) for project in self._projects)
        others = [path for p in self._projects for path in (p.package, p.root / "build")]
        is_other = "site-packages" in file.parts or any(map(file.is_relative_to, others))
        return is_ours and not is_other


def _has_module(package: Path, name: str) -> bool:
    return (package / f"{name}.py").is_file() or (package / name).is_dir()
