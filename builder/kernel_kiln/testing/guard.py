"""Watch what `kernels` loads, through its public names alone."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from kernel_kiln.testing.imports import AfterImport, Alias
from kernel_kiln.testing.subject import Subject
from kernel_kiln.testing.switches import check_switches
from kernel_kiln.util import storage
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Version
from kernel_kiln.variant.loader import get_on_backend
from kernel_kiln.variant.local_kernels import read_overrides

_OLDEST_LOADER = Version(0, 16)


class Guard:
    def __init__(self, subjects: list[Subject], allowed: Collection[str]) -> None:
        self._subjects = subjects
        self._allowed = allowed
        # Kept, since a test may catch whatever is raised.
        self.fault: str | None = None
        self._kernels: Any = None
        self._aliased: list[Subject] = []
        self._modules: dict[Subject, ModuleType] = {}
        self._loading: list[Subject] = []
        self._failures: dict[str, str] = {}

    def install(self, patches: pytest.MonkeyPatch, aliased: list[Subject]) -> None:
        wrap = partial(self._wrap, patches)
        finders: list[object] = [AfterImport("kernels", wrap)]
        if "kernels" in sys.modules:
            wrap(sys.modules["kernels"])
        self._aliased = aliased
        for subject in aliased:
            finders.append(Alias(subject.project.python_name, partial(self._import, subject)))
        patches.setattr(sys, "meta_path", [*finders, *sys.meta_path])

    @contextmanager
    def stopping(self) -> Iterator[None]:
        try:
            yield
        except KilnError as error:
            self.fault = self.fault or f"kiln: {error}"
        if self.fault:
            raise pytest.fail.Exception(self.fault, pytrace=False) from None

    def loader(self) -> Any:
        mend = _upgrade(_OLDEST_LOADER)
        try:
            kernels = importlib.import_module("kernels")
        except ImportError as error:
            raise KilnError(f"kernels cannot be imported ({error}); {mend}") from None
        _check_loader(kernels, mend)
        return kernels

    def require_loadable(self, metadata: Mapping[str, Any]) -> None:
        """Loaders that know no archives and no dependencies do not read `kernels-minver` either."""
        needed, found = Version.leading(metadata["kernels-minver"]), self.loader().__version__
        if Version.leading(found) < needed:
            raise KilnError(
                f"{metadata['name']} needs a later kernels than {found}; {_upgrade(needed)}"
            )

    def load(self, subject: Subject) -> ModuleType:
        if subject not in self._modules:
            with self.stopping():
                get_kernel = self.loader().get_kernel
            self._modules[subject] = get_kernel(subject.key, version=subject.project.version)
        return self._modules[subject]

    def audit(self) -> None:
        """Catch what went round `get_kernel`: locks, layers, paths and plain imports."""
        check_switches()
        for loaded in self._kernels.get_loaded_kernels() if self._kernels else ():
            subject = self._subject_for(str(loaded.metadata.name))
            folder, origin = _folder(loaded.module), loaded.repo_info
            for each in self._subjects:
                each.check_loaded(folder)
            if subject is None:
                continue
            # Older loaders do not say where a locked kernel came from.
            if origin is None and subject.holds(folder):
                _check_module(subject, loaded.module)
            elif (repo_id := origin.repo_id if origin else subject.key) not in self._allowed:
                copy = f"the Hub's {repo_id}" if origin else folder
                raise KilnError(
                    f"the tests loaded {copy}, not the local build; use "
                    f"get_kernel({subject.key!r}), as locks and paths bypass LOCAL_KERNELS, or "
                    f"pass --kiln-allow-hub={repo_id}"
                )
        for subject in self._aliased:
            name = subject.project.python_name
            module = sys.modules.get(name)
            if module and module is not self._modules.get(subject):
                raise KilnError(
                    f"`import {name}` gives {getattr(module, '__file__', module)}, not the build; "
                    "remove what imports that, or pass --kiln-no-alias if it is another package"
                )

    def _subject_for(self, name: str) -> Subject | None:
        exact = (subject for subject in self._subjects if subject.key == name)
        alike = (subject for subject in self._subjects if subject.answers_to(name))
        return next(exact, None) or next(alike, None)

    def _import(self, subject: Subject) -> ModuleType:
        if subject in self._loading:
            name = subject.project.python_name
            raise ModuleNotFoundError(
                f"{name} imports itself by name, which works only in tests; use a relative import",
                name=name,
            )
        return self.load(subject)

    def _wrap(self, patches: pytest.MonkeyPatch, kernels: Any) -> None:
        if not hasattr(kernels, "get_loaded_kernels"):
            return
        self._kernels = kernels
        real_get_kernel, real_kernelize = kernels.get_kernel, kernels.kernelize

        @wraps(real_get_kernel)
        def get_kernel(repo_id: str, *arguments: Any, **options: Any) -> Any:
            subject = self._subject_for(repo_id)
            load = partial(real_get_kernel, repo_id, *arguments)
            if subject is None or (repo_id != subject.key and repo_id in self._allowed):
                return load(**options)
            with self.stopping():
                return self._get(subject, repo_id, load, options)

        @wraps(real_kernelize)
        def kernelize(*arguments: Any, **options: Any) -> Any:
            try:
                return real_kernelize(*arguments, **{"use_fallback": False, **options})
            except ValueError as error:
                if "use_fallback" not in options:
                    error.add_note(
                        "kiln: the layer's own forward would be tested, not the kernel; "
                        "mend the mapping, or pass use_fallback=True"
                    )
                raise

        patches.setattr(kernels, "get_kernel", get_kernel)
        patches.setattr(kernels, "kernelize", kernelize)

    def _get(
        self, subject: Subject, repo_id: str, load: Callable[..., Any], options: dict[str, Any]
    ) -> Any:
        self.loader()
        _check_request(subject, repo_id, options.get("version"))
        backend = options.get("backend") or subject.backend
        variant = subject.variant(backend)
        variant_id = subject.metadata(variant)["id"]
        if (storage.load(variant / "metadata.json") or {}).get("id") != variant_id:
            raise KilnError(f"{variant} was rebuilt during this run; run the tests again")
        if variant_id in self._failures:
            raise KilnError(
                f"a second import of {variant} would reuse parts of the first; mend what made "
                f"that fail:\n{self._failures[variant_id]}"
            )
        self._loading.append(subject)
        try:
            # Unasked, a CUDA Torch takes the CUDA variant even where no GPU can run it.
            if backend == "cpu":
                module = get_on_backend(self._kernels, repo_id, backend, partial(load, **options))
            else:
                module = load(**options)
        except Exception:
            parts = (name for name in list(sys.modules) if name.startswith(f"{variant_id}."))
            if variant_id not in self._loaded_ids() and any(parts):
                self._failures[variant_id] = traceback.format_exc()
            raise
        finally:
            self._loading.remove(subject)
        if _folder(module) != variant:
            metadata = subject.metadata(_folder(module))
            mend = "remove that, or leave LOCAL_KERNELS as it was when the run began"
            # The loader gives one module for all copies of a build.
            if metadata["id"] != variant_id:
                raise KilnError(f"get_kernel gave {_folder(module)}, not {variant}; {mend}")
        _check_module(subject, module)
        return module

    def _loaded_ids(self) -> list[str]:
        return [loaded.module.__name__ for loaded in self._kernels.get_loaded_kernels()]


def aliasable(subjects: list[Subject]) -> list[Subject]:
    """Those that `import` can give without hiding a package that they may need."""
    found = []
    for subject in subjects:
        project = subject.project
        needed = {name for names in project.python_depends.values() for name in names}
        if project.name not in needed and project.python_name not in sys.stdlib_module_names:
            found.append(subject)
    return found


def _upgrade(version: Version) -> str:
    return f'run `{sys.executable} -m pip install "kernels>={version}"`'


def _check_loader(kernels: ModuleType, mend: str) -> None:
    version = getattr(kernels, "__version__", "0.0")
    if Version.leading(version) < _OLDEST_LOADER:
        raise KilnError(
            f"{kernels.__file__ or 'kernels'} is version {version}, which may load the Hub's copy "
            f"in place of the local build; {mend}"
        )


def _check_request(subject: Subject, repo_id: str, version: int | None) -> None:
    if repo_id not in read_overrides(os.environ):
        mend = (
            "put it back in LOCAL_KERNELS"
            if repo_id == subject.key
            else f"make it agree with repo-id in build.toml's [general.hub] ({subject.key!r} now), "
            f"or pass --kiln-allow-hub={repo_id}"
        )
        raise KilnError(f"get_kernel({repo_id!r}) would load from the Hub or its cache; {mend}")
    if version not in (None, subject.project.version):
        raise KilnError(
            f"get_kernel({repo_id!r}, version={version}) would load the local build, which is "
            f"version {subject.project.version}; change the call, or version in build.toml"
        )


def _check_module(subject: Subject, module: ModuleType) -> None:
    folder = _folder(module)
    if module.__name__ != subject.metadata(folder)["id"]:
        raise KilnError(f"{folder} was rebuilt during this run; run the tests again")


def _folder(module: ModuleType) -> Path:
    folder = Path(module.__file__ or "").parent
    return (folder.parent if folder.name == f"{module.__name__}.zip" else folder).resolve()
