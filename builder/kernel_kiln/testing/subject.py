"""A kernel under test."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_kiln import storage
from kernel_kiln.errors import KilnError
from kernel_kiln.project.model import Project
from kernel_kiln.testing import machine
from kernel_kiln.testing.choice import choose_variant
from kernel_kiln.testing.overrides import key_of, read_overrides
from kernel_kiln.testing.proof import prove
from kernel_kiln.variant.folders import variants_in


class Subject:
    def __init__(self, project: Project, allowed: Collection[str]) -> None:
        self.project = project
        self.key = key_of(project)
        self._place = read_overrides()[self.key]
        self._allowed = allowed
        self._chosen: dict[str, Path] = {}
        self._proven: dict[Path, dict[str, Any]] = {}

    @cached_property
    def backend(self) -> str:
        return machine.backend_to_test(self.project)

    @cached_property
    def on_gpu(self) -> bool:
        return self.backend != "cpu" and machine.can_run(self.backend)

    def answers_to(self, name: str) -> bool:
        """Say whether `name` means this kernel, under whichever owner or spelling."""
        return _plain(name) in (_plain(self.key), self.project.name)

    def holds(self, variant: Path) -> bool:
        """Say whether `variant` is where LOCAL_KERNELS pointed when the run began."""
        if variant in self._chosen.values():
            return True
        places = (self._place, *self._place.glob("*"), *self._place.glob("build/*"))
        return any(place.resolve() == variant for place in places)

    def variant(self, backend: str | None = None) -> Path:
        backend = backend or self.backend
        if backend not in self._chosen:
            variant = choose_variant(self.project, self._place, backend)
            self._check_dependencies(self.metadata(variant), backend, set())
            self._chosen[backend] = variant
        return self._chosen[backend]

    def metadata(self, variant: Path) -> dict[str, Any]:
        """Each folder is proven once, so that saving a file does not end a run."""
        if variant not in self._proven:
            self._proven[variant] = prove(self.project, variant)
        return self._proven[variant]

    def _check_dependencies(self, metadata: dict[str, Any], backend: str, seen: set[str]) -> None:
        overrides = read_overrides()
        for repo_id in (entry["repo-id"] for entry in metadata.get("kernel-depends", ())):
            if repo_id in seen or repo_id in self._allowed:
                continue
            if repo_id not in overrides:
                raise KilnError(
                    f"{metadata['name']} depends on {repo_id}, which would come from the Hub or "
                    f"its cache; add {repo_id}=PATH to LOCAL_KERNELS, or pass "
                    f"--kiln-allow-hub={repo_id}"
                )
            seen.add(repo_id)
            place = overrides[repo_id]
            for variant in variants_in(place) or variants_in(place / "build"):
                theirs = storage.load(variant / "metadata.json") or {}
                if theirs.get("backend", {}).get("type") == backend:
                    self._check_dependencies(theirs, backend, seen)


def _plain(name: str) -> str:
    return name.rpartition("/")[2].strip().lower().replace("_", "-")
