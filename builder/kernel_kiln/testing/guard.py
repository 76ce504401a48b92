"""Check what `kernels` loads, using only its public names."""

import importlib
import os
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from kernel_kiln.testing import message_of
from kernel_kiln.testing.import_hooks import AfterImport, Alias
from kernel_kiln.testing.kernel_under_test import KernelUnderTest
from kernel_kiln.util import KilnError, Version, focus
from kernel_kiln.variant.loader import get_on_backend
from kernel_kiln.variant.local_kernels import read_overrides
from kernel_kiln.variant.metadata import Metadata, read_metadata

_OLDEST_LOADER = Version(0, 16)
# The variables that would make `kernels` run other code than the tests mean.
_FORBIDDEN_VARIABLES = {
    "DISABLE_KERNEL_MAPPING": "kernelize would keep each layer's own forward",
    "UNSTABLE_KERNELS_ALL_LATEST": "kernels from the Hub would ignore their versions and locks",
}


class Guard:
    """Stops the run if a test loads anything but the fresh local build of its kernel."""

    def __init__(self, all_tested: list[KernelUnderTest], allowed: Collection[str]) -> None:
        self._all_tested = all_tested
        self._allowed = allowed
        # Kept, since a test may catch whatever is raised.
        self.error: str | None = None
        self._kernels: Any = None
        self._aliased: list[KernelUnderTest] = []
        self._modules: dict[KernelUnderTest, ModuleType] = {}
        self._loading: list[KernelUnderTest] = []
        self._failures: dict[str, str] = {}

    def install(self, patches: pytest.MonkeyPatch, aliased: list[KernelUnderTest]) -> None:
        wrap = partial(self._wrap, patches)
        if "kernels" in sys.modules:
            wrap(sys.modules["kernels"])
        self._aliased = aliased
        aliases = [Alias(each.project.python_name, partial(self._import, each)) for each in aliased]
        patches.setattr(sys, "meta_path", [AfterImport("kernels", wrap), *aliases, *sys.meta_path])

    @contextmanager
    def stopping(self) -> Iterator[None]:
        try:
            yield
        except KilnError as error:
            self.error = self.error or message_of(error)
        if self.error:
            raise pytest.fail.Exception(self.error, pytrace=False) from None

    def loader(self) -> Any:
        try:
            kernels = importlib.import_module("kernels")
        except ImportError as error:
            raise _needs_loader(f"kernels cannot be imported ({error})") from None
        version = getattr(kernels, "__version__", "0.0")
        if Version.leading(version) < _OLDEST_LOADER:
            problem = f"{kernels.__file__ or 'kernels'} is version {version}"
            raise _needs_loader(f"{problem}, which may load the Hub's copy")
        return kernels

    def require_loadable(self, metadata: Metadata) -> None:
        """Loaders from before archives and dependencies do not read `kernels-minver` either."""
        needed, found = Version.leading(metadata["kernels-minver"]), self.loader().__version__
        if Version.leading(found) < needed:
            raise _needs_loader(f"{metadata['name']} needs a later kernels than {found}", needed)

    def load(self, tested: KernelUnderTest) -> ModuleType:
        if tested not in self._modules:
            with self.stopping():
                get_kernel = self.loader().get_kernel
            self._modules[tested] = get_kernel(tested.key, version=tested.project.version)
        return self._modules[tested]

    def check_loaded_kernels(self) -> None:
        """Catch what bypassed `get_kernel`: locks, layers, paths and plain imports."""
        for name, effect in _FORBIDDEN_VARIABLES.items():
            if os.environ.get(name, "").upper() not in ("", "0", "OFF", "NO", "FALSE"):
                raise KilnError(f"{name} is set, so {effect}; unset it", "bad-setting")
        for loaded in self._kernels.get_loaded_kernels() if self._kernels else ():
            tested = self._kernel_named(str(loaded.metadata.name))
            folder, origin = _folder(loaded.module), loaded.repo_info
            for each in self._all_tested:
                each.check_loaded(folder)
            if tested is None:
                continue
            # Older loaders do not say where a locked kernel came from.
            if origin is None and tested.holds(folder):
                _require_same_build(tested, folder, loaded.module.__name__)
            elif (repo_id := origin.repo_id if origin else tested.key) not in self._allowed:
                if focus.LOG_VARIABLE in os.environ and not origin:
                    fix = f"use get_kernel({tested.key!r}), or drop --focus"
                    problem = f"the tests loaded {folder}, not the focused build"
                    raise KilnError(f"{problem}; {fix}", "wrong-kernel")
                copy = f"the Hub's {repo_id}" if origin else folder
                raise KilnError(
                    f"the tests loaded {copy}, not the local build; use "
                    f"get_kernel({tested.key!r}), as locks and paths bypass LOCAL_KERNELS, or "
                    f"pass --kiln-allow-hub={repo_id}",
                    "wrong-kernel",
                )
        for tested in self._aliased:
            name = tested.project.python_name
            module = sys.modules.get(name)
            if module and module is not self._modules.get(tested):
                problem = f"`import {name}` gives {getattr(module, '__file__', module)}"
                fix = "remove what imports that, or pass --kiln-no-alias if it is another package"
                raise KilnError(f"{problem}, not the build; {fix}", "wrong-kernel")

    def _kernel_named(self, name: str) -> KernelUnderTest | None:
        exact = (tested for tested in self._all_tested if tested.key == name)
        alike = (tested for tested in self._all_tested if tested.has_name(name))
        return next(exact, None) or next(alike, None)

    def _import(self, tested: KernelUnderTest) -> ModuleType:
        if tested in self._loading:
            name = tested.project.python_name
            problem = f"{name} imports itself by name, which works only in tests"
            raise ModuleNotFoundError(f"{problem}; use a relative import", name=name)
        return self.load(tested)

    def _wrap(self, patches: pytest.MonkeyPatch, kernels: Any) -> None:
        if not hasattr(kernels, "get_loaded_kernels"):
            return
        self._kernels = kernels
        real_get_kernel, real_kernelize = kernels.get_kernel, kernels.kernelize

        @wraps(real_get_kernel)
        def get_kernel(repo_id: str, *arguments: Any, **options: Any) -> Any:
            tested = self._kernel_named(repo_id)
            load = partial(real_get_kernel, repo_id, *arguments, **options)
            if tested is None or (repo_id != tested.key and repo_id in self._allowed):
                return load()
            with self.stopping():
                return self._get(tested, repo_id, load)

        @wraps(real_kernelize)
        def kernelize(*arguments: Any, **options: Any) -> Any:
            try:
                return real_kernelize(*arguments, **{"use_fallback": False, **options})
            except ValueError as error:
                if "use_fallback" not in options:
                    problem = "the layer's own forward would be tested, not the kernel"
                    error.add_note(f"kiln: {problem}; fix the mapping, or pass use_fallback=True")
                raise

        patches.setattr(kernels, "get_kernel", get_kernel)
        patches.setattr(kernels, "kernelize", kernelize)

    def _get(self, tested: KernelUnderTest, repo_id: str, load: partial[Any]) -> Any:
        self.loader()
        _check_request(tested, repo_id, load.keywords.get("version"))
        backend = load.keywords.get("backend") or tested.backend
        variant = tested.variant(backend)
        variant_id = tested.metadata(variant)["id"]
        _require_same_build(tested, variant, (read_metadata(variant) or {}).get("id"))
        if first_error := self._failures.get(variant_id):
            problem = f"a second import of {variant} would reuse parts of the first"
            raise KilnError(f"{problem}; fix what made that fail:\n{first_error}", "load-failed")
        self._loading.append(tested)
        try:
            # By default, a CUDA Torch takes the CUDA variant even where no GPU can run it.
            on_cpu = backend == "cpu"
            module = get_on_backend(self._kernels, repo_id, backend, load) if on_cpu else load()
        except Exception:
            loaded_ids = [loaded.module.__name__ for loaded in self._kernels.get_loaded_kernels()]
            left_modules = any(name.startswith(f"{variant_id}.") for name in list(sys.modules))
            if left_modules and variant_id not in loaded_ids:
                self._failures[variant_id] = traceback.format_exc()
            raise
        finally:
            self._loading.remove(tested)
        folder = _folder(module)
        # The loader gives one module for all copies of a build.
        if folder != variant and tested.metadata(folder)["id"] != variant_id:
            fix = "remove that, or leave LOCAL_KERNELS as it was when the run began"
            raise KilnError(f"get_kernel gave {folder}, not {variant}; {fix}", "wrong-kernel")
        _require_same_build(tested, folder, module.__name__)
        return module


def _needs_loader(problem: str, version: Version = _OLDEST_LOADER) -> KilnError:
    install = f'{sys.executable} -m pip install "kernels>={version}"'
    return KilnError(f"{problem}; run `{install}`", "missing-package")


def _check_request(tested: KernelUnderTest, repo_id: str, version: int | None) -> None:
    call = f"get_kernel({repo_id!r})"
    if repo_id not in read_overrides(os.environ):
        fix = "put it back in LOCAL_KERNELS"
        if repo_id != tested.key:
            fix = f"use general.hub.repo-id ({tested.key!r}), or pass --kiln-allow-hub={repo_id}"
        raise KilnError(f"{call} would load from the Hub or its cache; {fix}", "wrong-kernel")
    if version not in (None, local := tested.project.version):
        problem = f"{call} asks for version {version}, and the local build is version {local}"
        raise KilnError(f"{problem}; change the call, or version in build.toml", "wrong-kernel")


def _require_same_build(tested: KernelUnderTest, variant: Path, found_id: str | None) -> None:
    if found_id != tested.metadata(variant)["id"]:
        raise KilnError(f"{variant} was rebuilt during this run; run it again", "files-changed")


def _folder(module: ModuleType) -> Path:
    folder = Path(module.__file__ or "").parent
    return (folder.parent if folder.name == f"{module.__name__}.zip" else folder).resolve()
