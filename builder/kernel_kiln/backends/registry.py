"""Find a backend by its name, and choose among a kernel's."""

import importlib
from collections.abc import Sequence

from kernel_kiln.backends.protocol import Backend
from kernel_kiln.platforms import BACKEND_TABLE
from kernel_kiln.project.built_backends import COMPILED_BACKENDS, split_backends
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings, label
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import KilnError


def backend_named(name: str) -> Backend:
    backend: Backend = importlib.import_module(f"kernel_kiln.backends.{name}.backend").BACKEND
    return backend


def all_backends() -> list[Backend]:
    return [backend_named(name) for name in BACKEND_TABLE]


def check_settings(settings: Settings) -> None:
    for backend in all_backends():
        backend.check_settings(settings)


def wanted_backends(project: Project | None, settings: Settings) -> Sequence[str]:
    """Those that Kiln builds, of the ones that build.toml and the settings ask for."""
    listed = project.backends if project else COMPILED_BACKENDS
    if project and settings.backend not in (None, *listed):
        raise KilnError(
            f"{label('KILN_BACKEND')} is {settings.backend!r}, but build.toml lists only "
            f"{', '.join(listed)}; choose one of those",
            "bad-setting",
        )
    built, not_built = split_backends(project) if project else (listed, {})
    asked = [settings.backend] if settings.backend else listed
    if wanted := [backend for backend in asked if backend in built]:
        return wanted
    names = ", ".join(not_built.get(backend, backend) for backend in asked)
    fix = f"choose {' or '.join(built)}" if built else "add such a backend, or use another builder"
    problem = f"Kiln does not build {names}, only C++ for {' and '.join(COMPILED_BACKENDS)}; {fix}"
    raise KilnError(problem, "unsupported-backend")


def possible_backends(
    project: Project | None, settings: Settings, torch: Torch | None
) -> list[Backend]:
    """The first is the one to build, if its compiler is there."""
    names = wanted_backends(project, settings)
    wanted = [backend for backend in all_backends() if backend.name in names]
    refusals = [backend.why_unusable(torch) if torch else None for backend in wanted]
    if usable := [backend for backend, why in zip(wanted, refusals, strict=True) if not why]:
        return usable
    # A tvm-ffi kernel is not built against Torch.
    if refusals[0] and not (project and project.framework == "tvm-ffi"):
        raise ToolchainError(refusals[0])
    return wanted
