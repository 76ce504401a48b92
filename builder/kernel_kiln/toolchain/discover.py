"""Choose the backend, and find everything that building it takes."""

import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.console import say
from kernel_kiln.digests import Digests
from kernel_kiln.errors import KilnError
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings, label
from kernel_kiln.toolchain.architectures import Arch
from kernel_kiln.toolchain.cuda import CudaToolkit, NoNvccError, find_toolkit
from kernel_kiln.toolchain.gpus import local_gpus
from kernel_kiln.toolchain.host import HostCompiler, find_host_compiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, find_torch


@dataclass(frozen=True)
class Toolchain:
    torch: Torch
    python_include: Path
    cxx: HostCompiler
    cmake: Path
    ninja: Path | None
    cache: Path | None
    cuda: CudaToolkit | None = None
    gpus: tuple[Arch, ...] = ()

    @property
    def backend(self) -> str:
        return "cuda" if self.cuda else "cpu"

    @property
    def identity(self) -> list[str]:
        """What shapes an object or the library without being a flag or a header."""
        cuda = [self.cuda.identity, self.cuda.host.identity] if self.cuda else []
        return [self.torch.full_version, self.torch.commit, self.cxx.identity, *cuda]


def discover(project: Project, settings: Settings, state: Path, digests: Digests) -> Toolchain:
    probes = Probes(state / "probes", digests, settings.variables)
    torch = find_torch()
    backends = _possible_backends(project, settings, torch)
    cxx = find_host_compiler(probes, "CXX")
    cuda = None
    gpus: tuple[Arch, ...] = ()
    if backends[0] == "cuda":
        has_own_host = "CUDAHOSTCXX" in settings.variables
        host = find_host_compiler(probes, "CUDAHOSTCXX") if has_own_host else cxx
        cuda_is_wanted = settings.release or bool(settings.arch_list)
        if not cuda_is_wanted:
            gpus = local_gpus(state / "gpus.json")
        try:
            cuda = find_toolkit(probes, torch, host)
        except NoNvccError:
            if cuda_is_wanted or gpus or "cpu" not in backends:
                raise
            say("there is neither a GPU nor nvcc here, so this is a CPU build")
    cmake = probes.beside_python_or_on_path("cmake")
    if cmake is None:
        raise KilnError(f"there is no cmake; run `{sys.executable} -m pip install cmake`")
    ninja = probes.beside_python_or_on_path("ninja")
    return Toolchain(
        torch, _python_include(), cxx, cmake, ninja, _cache(probes, settings), cuda, gpus
    )


def _possible_backends(project: Project, settings: Settings, torch: Torch) -> list[str]:
    wanted = [settings.backend] if settings.backend else project.backends
    supported = [backend for backend in ("cuda", "cpu") if backend in wanted]
    if not supported:
        raise KilnError(f"Kiln compiles for cpu and cuda only, not for {', '.join(wanted)}")
    possible = [backend for backend in supported if backend == "cpu" or torch.cuda]
    if not possible:
        raise KilnError(
            f"a CUDA build needs a CUDA Torch, but {torch.full_version} in {torch.root.parent} "
            "is not one; install one, or build with Nix (`kiln build`)"
        )
    return possible


def _python_include() -> Path:
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").is_file():
        raise KilnError(
            f"there is no Python.h in {include}; install Python's headers "
            "(Debian: apt install python3-dev)"
        )
    return include


def _cache(probes: Probes, settings: Settings) -> Path | None:
    if settings.cache == "none":
        return None
    if settings.cache == "auto":
        return probes.which("ccache") or probes.which("sccache")
    program = probes.which(settings.cache)
    if program is None:
        raise KilnError(
            f"{label('KILN_CACHE')} is {settings.cache!r}, which is not on PATH; "
            "install it, or use auto or none"
        )
    return program
