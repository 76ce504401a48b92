"""Choose the backend, and find everything that building it takes."""

import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.backends.cuda import checks
from kernel_kiln.backends.cuda.architectures import Arch
from kernel_kiln.backends.cuda.gpus import Driver, local_driver
from kernel_kiln.backends.cuda.headers import check_includes
from kernel_kiln.backends.cuda.packages import install_cuda_torch
from kernel_kiln.backends.cuda.toolkit import CudaToolkit, NoNvccError, find_toolkit
from kernel_kiln.project.backends import COMPILED_BACKENDS, split_backends
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings, label
from kernel_kiln.toolchain.fixes import ToolchainError, pip_install
from kernel_kiln.toolchain.host import HostCompiler, find_host_compiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, find_torch, optional_torch
from kernel_kiln.toolchain.tvm_ffi import TvmFfi, find_tvm_ffi
from kernel_kiln.util.console import say, warn
from kernel_kiln.util.diagnostics import Diagnostic, KilnError
from kernel_kiln.util.digests import Digests


@dataclass(frozen=True)
class Toolchain:
    # A tvm-ffi kernel needs neither of these. For it, Torch only says what the loader will take.
    torch: Torch | None
    python_include: Path | None
    cxx: HostCompiler
    cmake: Path
    ninja: Path | None
    cache: Path | None
    cuda: CudaToolkit | None = None
    gpus: tuple[Arch, ...] = ()
    tvm_ffi: TvmFfi | None = None

    @property
    def backend(self) -> str:
        return "cuda" if self.cuda else "cpu"

    @property
    def identity(self) -> list[str]:
        """What shapes an object or the library without being a flag or a header."""
        cuda = [self.cuda.identity, self.cuda.host.identity] if self.cuda else []
        if self.tvm_ffi:
            return ["tvm-ffi", self.tvm_ffi.full_version, self.cxx.identity, *cuda]
        assert self.torch is not None
        return [self.torch.full_version, self.torch.commit, self.cxx.identity, *cuda]


def discover(project: Project, settings: Settings, state: Path, digests: Digests) -> Toolchain:
    probes = Probes(state / "probes", digests, settings.variables)
    tvm_ffi = find_tvm_ffi() if project.framework == "tvm-ffi" else None
    torch = optional_torch() if tvm_ffi else find_torch()
    backends = possible_backends(project, settings, torch)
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
    include = None if tvm_ffi else python_include()
    return Toolchain(torch, include, cxx, cmake, ninja, cache, cuda, driver.archs, tvm_ffi)


def _check(
    project: Project,
    settings: Settings,
    probes: Probes,
    torch: Torch | None,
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
            if finding.is_error:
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
        raise ToolchainError(Diagnostic("build-tools", f"there is no {name}", pip_install(name)))
    return path


def wanted_backends(project: Project | None, settings: Settings) -> Sequence[str]:
    """Those that Kiln builds, of the ones that build.toml and the settings ask for."""
    listed = project.backends if project else COMPILED_BACKENDS
    if project and settings.backend not in (None, *listed):
        raise KilnError(
            f"{label('KILN_BACKEND')} is {settings.backend!r}, but build.toml lists only "
            f"{', '.join(listed)}; choose one of those"
        )
    built, not_built = split_backends(project) if project else (listed, {})
    asked = [settings.backend] if settings.backend else listed
    if wanted := [backend for backend in asked if backend in built]:
        return wanted
    names = ", ".join(not_built.get(backend, backend) for backend in asked)
    mend = f"choose {' or '.join(built)}" if built else "add such a backend, or use another builder"
    raise KilnError(f"Kiln does not build {names}, only C++ for cpu and cuda; {mend}")


def possible_backends(
    project: Project | None, settings: Settings, torch: Torch | None
) -> list[str]:
    """The first is the one to build, if its toolchain is there."""
    wanted = [
        backend for backend in ("cuda", "cpu") if backend in wanted_backends(project, settings)
    ]
    if not torch or torch.cuda:
        return wanted
    if "cpu" in wanted:
        return ["cpu"]
    if project and project.framework == "tvm-ffi":
        return wanted
    raise ToolchainError(cpu_only_torch(torch))


def cpu_only_torch(torch: Torch) -> Diagnostic:
    cause = f"a CUDA build needs a CUDA Torch, but {torch} is for {torch.built_for}"
    if torch.other_gpu:
        advice = f"Kiln builds nothing for {torch.other_gpu}; `kiln build` brings its own Torch"
        return Diagnostic("cpu-torch", cause, hint=advice)
    return Diagnostic(
        "cpu-torch", cause, install_cuda_torch(torch), "build with Nix (`kiln build`)"
    )


def python_include() -> Path:
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").is_file():
        command = f"sudo apt install python{sysconfig.get_python_version()}-dev"
        advice = "install Python's headers another way"
        raise ToolchainError(
            Diagnostic("python", f"there is no Python.h in {include}", command, advice)
        )
    return include


def find_cache(probes: Probes, settings: Settings) -> Path | None:
    if settings.cache == "none":
        return None
    if settings.cache == "auto":
        program = probes.which("ccache") or probes.which("sccache")
    elif not (program := probes.which(settings.cache)):
        raise KilnError(
            f"{label('KILN_CACHE')} is {settings.cache!r}, which is not on PATH; "
            "install it, or use auto or none"
        )
    # As ccache reads it: any value but these turns it off.
    is_disabled = settings.variables.get("CCACHE_DISABLE", "0").lower() not in ("0", "false", "no")
    return None if program and program.name == "ccache" and is_disabled else program
