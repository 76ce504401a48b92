"""A kernel under test, and the variant that `get_kernel` should give, found without loading it."""

import os
import sys
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kernel_kiln.project.model import Project
from kernel_kiln.testing import devices
from kernel_kiln.testing.freshness import require_fresh
from kernel_kiln.toolchain.torch import find_torch, optional_torch
from kernel_kiln.toolchain.tvm_ffi import find_tvm_ffi
from kernel_kiln.util import KilnError
from kernel_kiln.variant.dependencies import Dependency, resolve
from kernel_kiln.variant.local_kernels import key_of, read_overrides
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata
from kernel_kiln.variant.names import noarch_name, outranks, read_name, tvm_ffi_version
from kernel_kiln.variant.requirements import unmet_requirements


class KernelUnderTest:
    """A project, with the variants and dependencies that its tests should load."""

    def __init__(
        self, project: Project, siblings: Collection[str], allowed: Collection[str]
    ) -> None:
        """`siblings` are the entries of LOCAL_KERNELS that the plugin found by itself."""
        self.project = project
        self.key = key_of(project)
        self._place = read_overrides(os.environ)[self.key]
        self._siblings = siblings
        self._allowed = allowed
        self._chosen: dict[str, Path] = {}
        self._checked: dict[Path, Metadata] = {}
        # The local ones, on the backends that were asked for so far.
        self.dependencies: dict[str, Dependency] = {}
        self._with_sources: list[Dependency] = []
        self.warnings: list[str] = []

    @cached_property
    def backend(self) -> str:
        return devices.backend_to_test(self.project)

    @cached_property
    def on_gpu(self) -> bool:
        return self.backend != "cpu" and devices.can_run(self.backend)

    @property
    def can_be_aliased(self) -> bool:
        """Whether `import` can give it without hiding a package that it may need."""
        project = self.project
        is_needed = any(project.name in names for names in project.python_depends.values())
        return not is_needed and project.python_name not in sys.stdlib_module_names

    def has_name(self, name: str) -> bool:
        """Say whether `name` means this kernel, under any owner or spelling."""
        return _plain(name) in (_plain(self.key), self.project.name)

    def holds(self, variant: Path) -> bool:
        """Say whether `variant` is where LOCAL_KERNELS pointed when the run began."""
        return variant in self._chosen.values() or _holds(self._place, variant)

    def variant(self, backend: str | None = None) -> Path:
        backend = backend or self.backend
        if backend not in self._chosen:
            variant = _choose_variant(self.project, self._place, backend)
            _require_packages(self.metadata(variant))
            self._check_dependencies(backend)
            self._chosen[backend] = variant
        return self._chosen[backend]

    def metadata(self, variant: Path, project: Project | None = None) -> Metadata:
        """Each folder is checked only once, so that saving a file does not end a run."""
        if variant not in self._checked:
            self._checked[variant] = require_fresh(project or self.project, variant)
        return self._checked[variant]

    def check_loaded(self, variant: Path) -> None:
        """The loader may have taken another variant of a dependency than the expected one."""
        for dependency in self._with_sources:
            if variant not in self._checked and _holds(dependency.place, variant):
                self.metadata(variant, dependency.project)

    def _check_dependencies(self, backend: str) -> None:
        # Read again, as the loader will: a conftest.py may have changed it.
        tree = resolve(self.project, backend, read_overrides(os.environ), self._allowed)
        if tree.errors:
            raise KilnError(tree.errors[0], "bad-dependency")
        for repo_id, wanted_by in tree.missing.items():
            raise KilnError(
                f"{wanted_by} depends on {repo_id}, which would come from the Hub or its cache; "
                f"put its project beside this one, add {repo_id}=PATH to LOCAL_KERNELS, or pass "
                f"--kiln-allow-hub={repo_id}",
                "bad-dependency",
            )
        for dependency in tree.local:
            if dependency.is_sibling:
                problem = f"LOCAL_KERNELS lost its entry for {dependency.repo_id}"
                raise KilnError(f"{problem}; keep it", "bad-setting")
            dependency = replace(dependency, is_sibling=dependency.repo_id in self._siblings)
            builds = dependency.builds(backend)
            # Another builder's variants have no record of their sources, so trust LOCAL_KERNELS.
            is_foreign = builds and not any("kiln" in metadata for metadata in builds)
            if dependency.project and (dependency.is_sibling or not is_foreign):
                variant = _choose_variant(dependency.project, dependency.place, backend)
                self.metadata(variant, dependency.project)
                self._with_sources.append(dependency)
            for metadata in builds:
                _require_packages(metadata)
            self.dependencies[dependency.repo_id] = dependency
        self.warnings += tree.warnings


def _choose_variant(project: Project, place: Path, backend: str) -> Path:
    """Search as the loader does, but check the name of a variant that is given by its path too."""
    if backend not in ("cpu", native := devices.native_backend()):
        problem = f"{project.name} is to be tested on {backend}, but this Torch is for {native}"
        raise KilnError(f"{problem}; install a Torch for {backend}", "unsupported-backend")
    groups = [_variants(place), _variants(place / "build")]
    if (place / METADATA_FILE).is_file():
        groups.append([place.resolve()])
    plain = noarch_name(project, backend)
    needs_torch = any(path.name != plain for group in groups for path in group)
    torch = tvm_ffi = None
    if project.framework == "tvm-ffi":
        torch, tvm_ffi = optional_torch(), find_tvm_ffi().version
    elif needs_torch and project.framework != "mlx-noarch":
        torch = find_torch()
    for group in groups:
        best = next((path for path in group if path.name == plain), None)
        for path in group:
            fits = not tvm_ffi or tvm_ffi_version(path.name) in (None, tvm_ffi)
            if fits and outranks(path.name, best.name if best else plain, backend, torch):
                best = path
        if best:
            return best.resolve()
    installed = f"tvm-ffi {tvm_ffi}" if tvm_ffi else "this Torch"
    others = ", ".join(path.name for group in groups for path in group)
    found = f"only {others}, and no {backend} variant for {installed}" if others else "no variant"
    fix = f"run `python setup.py build_kernel --backend {backend}` in {project.root}"
    if place != project.root / "build":
        fix += ", and unset LOCAL_KERNELS"
    raise KilnError(f"{place} has {found}; {fix}", "no-variant")


def _variants(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/") if read_name(path.name))


def _holds(place: Path, variant: Path) -> bool:
    places = (place, *place.glob("*"), *place.glob("build/*"))
    return any(place.resolve() == variant for place in places)


def _require_packages(metadata: Metadata) -> None:
    if problem := unmet_requirements(metadata):
        raise KilnError(problem, "missing-package")


def _plain(name: str) -> str:
    return name.rpartition("/")[2].strip().lower().replace("_", "-")
