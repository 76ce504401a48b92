"""Choose the backend, and find everything that building it takes."""

import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.console import say, warn
from kernel_kiln.digests import Digests
from kernel_kiln.errors import KilnError
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings, label
from kernel_kiln.toolchain import checks
from kernel_kiln.toolchain.architectures import Arch
from kernel_kiln.toolchain.cuda import CudaToolkit, NoNvccError, find_toolkit
from kernel_kiln.toolchain.findings import Finding, ToolchainError, pip_install
from kernel_kiln.toolchain.gpus import Driver, local_driver
from kernel_kiln.toolchain.headers import check_includes
from kernel_kiln.toolchain.host import HostCompiler, find_host_compiler
from kernel_kiln.toolchain.packages import install_cuda_torch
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
    backends = possible_backends(project.backends, settings, torch)
    cxx = find_host_compiler(probes, "CXX")
    cuda = None
    driver = Driver()
    if backends[0] == "cuda":
        has_own_host = "CUDAHOSTCXX" in settings.variables
        host = find_host_compiler(probes, "CUDAHOSTCXX") if has_own_host else cxx
        if not (settings.release or settings.arch_list):
            driver = local_driver(state / "gpus.json")
        try:
            cuda = find_toolkit(probes, torch, host)
        except NoNvccError:
            if needs_nvcc(backends, settings, driver):
                raise
            say("there is neither a GPU nor nvcc here, so this is a CPU build")
        else:
            _check(project, settings, probes, torch, cuda, driver)
    cmake, ninja = build_tool(probes, "cmake"), probes.beside_python_or_on_path("ninja")
    cache = find_cache(probes, settings)
    return Toolchain(torch, python_include(), cxx, cmake, ninja, cache, cuda, driver.archs)


def _check(
    project: Project,
    settings: Settings,
    probes: Probes,
    torch: Torch,
    cuda: CudaToolkit,
    driver: Driver,
) -> None:
    """Stop only for what nvcc itself has failed on."""
    sections = checks.cuda_sections(project, cuda)
    doubts = [*checks.check_minor(project, torch, cuda), *checks.check_driver(torch, driver)]
    # CMakeLists.txt may add an include folder, so the compiler has the last word on headers.
    doubts += check_includes(project, sections, settings, torch, cuda)
    if any(source.endswith(".cu") for section in sections for source in section.src):
        trial = checks.run_trial(probes, settings, sections, cuda)
        for finding in checks.check_trial(probes, torch, cuda, trial):
            if finding.is_fault:
                probes.forget()
                raise ToolchainError(finding)
            doubts.append(finding)
    for finding in doubts:
        warn(str(finding))


def needs_nvcc(backends: Sequence[str], settings: Settings, driver: Driver) -> bool:
    """Whether a CPU build would not do in place of a CUDA one."""
    return bool(settings.release or settings.arch_list or driver.gpus or "cpu" not in backends)


def build_tool(probes: Probes, name: str) -> Path:
    path = probes.beside_python_or_on_path(name)
    if path is None:
        raise ToolchainError(Finding("build-tools", f"there is no {name}", pip_install(name)))
    return path


def possible_backends(listed: Sequence[str], settings: Settings, torch: Torch) -> list[str]:
    wanted = [settings.backend] if settings.backend else listed
    supported = [backend for backend in ("cuda", "cpu") if backend in wanted]
    if not supported:
        raise KilnError(f"Kiln compiles for cpu and cuda only, not for {', '.join(wanted)}")
    possible = [backend for backend in supported if backend == "cpu" or torch.cuda]
    if not possible:
        raise ToolchainError(cpu_only_torch(torch))
    return possible


def cpu_only_torch(torch: Torch) -> Finding:
    cause = f"a CUDA build needs a CUDA Torch, but {torch} is for the CPU only"
    return Finding("cpu-torch", cause, install_cuda_torch(torch), "build with Nix (`kiln build`)")


def python_include() -> Path:
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").is_file():
        command = f"sudo apt install python{sysconfig.get_python_version()}-dev"
        advice = "install Python's headers another way"
        raise ToolchainError(
            Finding("python", f"there is no Python.h in {include}", command, advice)
        )
    return include


def find_cache(probes: Probes, settings: Settings) -> Path | None:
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
