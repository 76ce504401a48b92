"""Choose the backend, and find everything that building it takes."""

from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.backends.protocol import Backend, DeviceCompiler, Search, UnneededBackendError
from kernel_kiln.backends.registry import possible_backends
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.build_tools import build_tool, find_cache, python_include
from kernel_kiln.toolchain.host import HostCompiler, find_host_compiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, find_torch, optional_torch
from kernel_kiln.toolchain.tvm_ffi import TvmFfi, find_tvm_ffi
from kernel_kiln.util import say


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
    def identity(self) -> list[str]:
        """What affects an object or the library without being a flag or a header."""
        device = [self.device.identity, self.device.host.identity] if self.device else []
        if self.tvm_ffi:
            return ["tvm-ffi", self.tvm_ffi.full_version, self.cxx.identity, *device]
        assert self.torch is not None
        return [self.torch.full_version, self.torch.commit, self.cxx.identity, *device]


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


def _first_present(
    backends: list[Backend], search: Search
) -> tuple[Backend, DeviceCompiler | None]:
    first, *others = backends
    try:
        return first, first.find_compiler(search)
    except UnneededBackendError:
        if not others:
            raise
        say(f"there is neither a GPU nor its compiler here, so this is a {others[0].name} build")
        return _first_present(others, search)
