"""Judge a CUDA toolchain. With warm probes this starts no program, so every build does it."""

import re
from collections.abc import Iterator, Sequence

from kernel_kiln.backends.cuda.gpus import Driver
from kernel_kiln.backends.cuda.headers import missing_header
from kernel_kiln.backends.cuda.packages import install_nvcc
from kernel_kiln.backends.cuda.search import NAMING_VARIABLES, Nvcc
from kernel_kiln.backends.cuda.toolkit import CudaToolkit, get_toolkit
from kernel_kiln.backends.cuda.trial import Trial, try_toolkit
from kernel_kiln.project.model import Project, Section
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.fixes import export
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, pip_site, wanted_cuda
from kernel_kiln.util import Diagnostic

_ALLOW = "-allow-unsupported-compiler"
# The first driver for each CUDA major version, from NVIDIA's compatibility guide.
_FIRST_DRIVERS = {11: 450, 12: 525, 13: 580}


def cuda_sections(project: Project, cuda: CudaToolkit) -> list[Section]:
    """The sections that this toolkit compiles."""
    own = [section for section in project.sections if section.backend == "cuda"]
    return [project.binding, *(s for s in own if (s.cuda_minver or cuda.version) <= cuda.version)]


def check_minor(
    project: Project | None, torch: Torch | None, cuda: CudaToolkit
) -> Iterator[Diagnostic]:
    if not (torch and torch.cuda):
        return
    # A stable-ABI kernel serves many Torch releases, so an older toolkit is its right choice.
    is_meant = project and "cuda" in project.stable_abi and cuda.version < torch.cuda
    if cuda.version != torch.cuda and not is_meant:
        cause = (
            f"{torch} was built for CUDA {torch.cuda}, and {Nvcc(cuda.nvcc, cuda.origin)} is "
            f"CUDA {cuda.version}, which usually works"
        )
        hint = f"to match them, set CUDA_HOME to a CUDA {torch.cuda} toolkit"
        yield Diagnostic("cuda-minor", cause, hint=hint, is_error=False)


def check_driver(torch: Torch | None, driver: Driver) -> Iterator[Diagnostic]:
    if torch and torch.cuda and driver.cuda and driver.cuda.major < torch.cuda.major:
        first = _FIRST_DRIVERS.get(torch.cuda.major)
        wanted = f"{first} or later" if first else f"for CUDA {torch.cuda.major}"
        cause = (
            f"the NVIDIA driver runs CUDA {driver.cuda} at most, and {torch} needs CUDA "
            f"{torch.cuda.major}, so kernels build here but do not run"
        )
        hint = (
            f"without NVIDIA's apt repository, install a driver {wanted} another way, "
            f"or a Torch for CUDA {driver.cuda.major}"
        )
        yield Diagnostic("driver", cause, "sudo apt install cuda-drivers", hint)


def run_trial(
    probes: Probes,
    settings: Settings,
    sections: Sequence[Section],
    cuda: CudaToolkit,
    *,
    whole: bool = False,
) -> Trial:
    flags = settings.flags_in("CUDAFLAGS")
    others = " ".join([*settings.cmake_args, *(f for s in sections for f in s.cuda_flags)])
    # Whoever names another host compiler there has taken charge of it.
    if re.search(rf"{_ALLOW}|-ccbin|--compiler-bindir|__NV_NO_HOST_COMPILER_CHECK", others):
        flags.append(_ALLOW)
    return try_toolkit(probes, cuda, flags, whole=whole)


def check_trial(
    probes: Probes, torch: Torch | None, cuda: CudaToolkit, trial: Trial
) -> Iterator[Diagnostic]:
    """Name the cause of a failure, if it is a known one."""
    failure = trial.failure or ""
    if refusal := re.search(r"unsupported (?:GNU|clang) version! ([^!.]*)", failure):
        yield _refused_host(probes, cuda, refusal[1])
    elif lost := re.search(r"fatal error: (cuda_runtime\.h|crt/\S+): No such file", failure):
        yield from missing_header(lost[1], "nvcc", torch, cuda)
    elif trial.is_mixed:
        parts = ", ".join(f"{name} {version}" for name, version in trial.parts.items())
        outcome = "cannot compile" if failure else "may fail on CUB and Thrust"
        cause = (
            f"the toolkit of {Nvcc(cuda.nvcc, cuda.origin)} mixes releases ({parts}), and {outcome}"
        )
        yield Diagnostic("mixed-toolkit", cause, *toolkit_fix(probes, torch, cuda), bool(failure))


def toolkit_fix(probes: Probes, torch: Torch | None, cuda: CudaToolkit) -> tuple[str, str]:
    """Return a command that gives a whole toolkit of one release, and the other way."""
    hint = "set CUDA_HOME to a toolkit of one release"
    wanted = wanted_cuda(torch, cuda.version)
    if cuda.wheel_site and cuda.wheel_site.resolve() == pip_site().resolve():
        return install_nvcc(wanted, torch, with_runtime=True)[0], hint
    named = [name for name in NAMING_VARIABLES if name in probes.variables]
    return get_toolkit(wanted, torch, named, must_be_named=True), hint


def _refused_host(probes: Probes, cuda: CudaToolkit, rule: str) -> Diagnostic:
    host = cuda.host
    cause = (
        f"{Nvcc(cuda.nvcc, cuda.origin)} is CUDA {cuda.version}, and refuses {host} "
        f"(from {host.origin}): {rule}"
    )
    hint = f"add {_ALLOW} to CUDAFLAGS at your own risk"
    limit = re.search(r"later than (\d+)|less than (\d+)", rule)
    if not limit:
        return Diagnostic("host-compiler", cause, hint=f"name another in CUDAHOSTCXX, or {hint}")
    newest = int(limit[1]) if limit[1] else int(limit[2]) - 1
    program, package = ("g++", "g++") if limit[1] else ("clang++", "clang")
    # Torch needs gcc 9.
    older = (probes.which(f"{program}-{major}") for major in range(newest, 8, -1))
    found = next(filter(None, older), None)
    command = export("CUDAHOSTCXX", found or f"{program}-{newest}")
    if not found:
        command = f"sudo apt install {package}-{newest} && {command}"
    return Diagnostic("host-compiler", cause, command, hint)
