"""Choose the backend, and find everything that building it takes."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.backends.protocol import Backend, DeviceCompiler, Search, UnneededBackendError
from kernel_kiln.platforms import BACKEND_TABLE
from kernel_kiln.project.built_backends import COMPILED_BACKENDS, split_backends
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings, label
from kernel_kiln.toolchain.build_tools import build_tool, find_cache, python_include
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.host import HostCompiler, find_host_compiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, find_torch, optional_torch
from kernel_kiln.toolchain.tvm_ffi import TvmFfi, find_tvm_ffi
from kernel_kiln.util import KilnError, say


@dataclass(frozen=True)
class Toolchain:
    """The programs and libraries of one build."""

    backend: Backend
    device: DeviceCompiler | None
    cxx: HostCompiler
    # A tvm-ffi kernel needs neither of these. For it, Torch only says what the loader will take.
    torch: Torch | None
    python_include: Path | None
    tvm_ffi: TvmFfi | None
    cmake: Path
    ninja: Path | None = None
    cache: Path | None = None

    @property
    def host_compilers(self) -> list[HostCompiler]:
        return [self.cxx, self.device.host] if self.device else [self.cxx]

    @property
    def device_include(self) -> list[Path]:
        return list(self.device.include) if self.device else []

    @property
    def library_folders(self) -> list[Path]:
        """Those of the toolkit and of Torch, whose libraries a variant needs no copy of."""
        of_device = self.device.library_folders if self.device else ()
        return [*of_device, *([self.torch.lib] if self.torch else [])]

    @property
    def identity(self) -> list[str]:
        """What affects an object or the library without being a flag or a header."""
        device = [self.device.identity, self.device.host.identity] if self.device else []
        if self.tvm_ffi:
            return ["tvm-ffi", self.tvm_ffi.full_version, self.cxx.identity, *device]
        assert self.torch is not None
        return [self.torch.full_version, self.torch.commit, self.cxx.identity, *device]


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


def discover(project: Project, settings: Settings, probes: Probes) -> Toolchain:
    tvm_ffi = find_tvm_ffi() if project.framework == "tvm-ffi" else None
    torch = optional_torch() if tvm_ffi else find_torch()
    backends = possible_backends(project, settings, torch)
    cxx = find_host_compiler(probes, "CXX")
    backend, device = _first_present(backends, Search(project, settings, probes, torch, cxx))
    cmake, ninja = build_tool(probes, "cmake"), probes.beside_python_or_on_path("ninja")
    cache = find_cache(probes, settings)
    include = None if tvm_ffi else python_include()
    return Toolchain(backend, device, cxx, torch, include, tvm_ffi, cmake, ninja, cache)


def _first_present(tried: list[Backend], search: Search) -> tuple[Backend, DeviceCompiler | None]:
    first, *others = tried
    try:
        return first, first.find_compiler(search)
    except UnneededBackendError:
        if not others:
            raise
        say(f"there is neither a GPU nor its compiler here, so this is a {others[0].name} build")
        return _first_present(others, search)
