"""Judge a CUDA toolchain. With warm probes this starts no program, so every build does it."""

import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln.backends.cuda.gpus import Driver
from kernel_kiln.backends.cuda.packages import USUAL, Package, install_nvcc, package_of
from kernel_kiln.backends.cuda.search import version_of
from kernel_kiln.backends.cuda.toolkit import CudaToolkit, get_toolkit
from kernel_kiln.cxx.includes import unconditional_includes
from kernel_kiln.project.model import LANGUAGES, Project
from kernel_kiln.settings import FLAG_VARIABLES, Settings
from kernel_kiln.toolchain.fixes import export
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, pip_site
from kernel_kiln.util import Diagnostic
from kernel_kiln.util.process import QUERY_LIMIT, run

_ADDS_FOLDERS = re.compile(r"""(^|[\s=,'"])(-I|-isystem|-idirafter|--include-path|@)""")
_ALLOW = "-allow-unsupported-compiler"
# The first driver for each CUDA major version, from NVIDIA's compatibility guide.
_FIRST_DRIVERS = {11: 450, 12: 525, 13: 580}
_KERNEL = "__global__ void fill(int* out) { *out = 1; }\nvoid run() { fill<<<1, 1>>>(nullptr); }\n"
_HEADERS = ("cuda_runtime.h", "cuda_runtime_api.h", "crt/host_config.h", "crt/host_runtime.h")


class Trial(NamedTuple):
    """nvcc on a small kernel. Only a real failure can show that a toolchain is unfit."""

    # The release of each part of the toolkit that tells it.
    parts: dict[str, str]
    # nvcc's words, if it failed.
    failure: str | None

    @property
    def is_mixed(self) -> bool:
        return len(set(self.parts.values())) > 1

    @property
    def releases(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.parts.items())


class ToolkitChecks:
    """The checks of one toolkit, which a build and `kiln doctor` share."""

    def __init__(
        self, cuda: CudaToolkit, project: Project | None, settings: Settings, probes: Probes
    ) -> None:
        self.cuda, self._project, self._settings, self._probes = cuda, project, settings, probes
        # Those that this toolkit compiles.
        self._sections = [project.binding] if project else []
        for section in project.sections if project else ():
            if section.backend == "cuda" and (section.cuda_minver or cuda.version) <= cuda.version:
                self._sections.append(section)
        self.sources = [path for section in self._sections for path in section.src]

    def minor_version(self) -> Iterator[Diagnostic]:
        project, cuda, torch = self._project, self.cuda, self.cuda.torch
        if not (torch and torch.cuda):
            return
        # A release or a stable-ABI kernel serves more Torches with an older toolkit.
        is_for_many = self._settings.release or (project and "cuda" in project.stable_abi)
        is_meant = is_for_many and cuda.version < torch.cuda
        if cuda.version != torch.cuda and not is_meant:
            needs = f"{torch} was built for CUDA {torch.cuda}"
            cause = f"{needs}, and {cuda} is CUDA {cuda.version}, which usually works"
            hint = f"to match them, set CUDA_HOME to a CUDA {torch.cuda} toolkit"
            yield Diagnostic("cuda-minor", cause, hint=hint, is_error=False)

    def absent_packages(self) -> list[Package]:
        """Those with CUDA's library headers, which a bare nvcc lacks."""
        ambient = [self._settings.variables.get(v, "") for v in ("CPATH", "CPLUS_INCLUDE_PATH")]
        more = [Path(folder) for folder in ":".join(ambient).split(":") if folder]
        return [package for package in USUAL if not self.cuda.find_header(package.header, more)]

    def missing_includes(self) -> Iterator[Diagnostic]:
        """Name the absent packages that a source is sure to include."""
        project, sections, absent = self._project, self._sections, self.absent_packages()
        flags = [self._settings.variables.get(name, "") for name in FLAG_VARIABLES]
        flags += [flag for each in sections for flag in (*each.cxx_flags, *each.cuda_flags)]
        has_libraries = any(name != "torch" for section in sections for name in section.depends)
        if not (project and absent) or has_libraries or _ADDS_FOLDERS.search(" ".join(flags)):
            return
        own = ["csrc", *(folder for section in sections for folder in section.include)]
        for source in (path for path in self.sources if Path(path).suffix in LANGUAGES):
            folders = [project.root / folder for folder in (*own, str(Path(source).parent))]
            for header in _sure_includes(project.root / source):
                package = package_of(header)
                if package and package in absent and not self.cuda.find_header(header, folders):
                    absent.remove(package)
                    yield from self.cuda.missing_header(header, source)

    def run_trial(self, *, whole: bool = False) -> Trial:
        flags = self._settings.flags_in("CUDAFLAGS")
        own = (flag for section in self._sections for flag in section.cuda_flags)
        others = " ".join([*self._settings.cmake_args, *own])
        # Whoever names another host compiler there has taken charge of it.
        if re.search(rf"{_ALLOW}|-ccbin|--compiler-bindir|__NV_NO_HOST_COMPILER_CHECK", others):
            flags.append(_ALLOW)
        return _try_toolkit(self._probes, self.cuda, flags, whole=whole)

    def explain(self, trial: Trial) -> Iterator[Diagnostic]:
        """Name the cause of a failure, if it is a known one."""
        cuda, failure = self.cuda, trial.failure or ""
        if refusal := re.search(r"unsupported (?:GNU|clang) version! ([^!.]*)", failure):
            yield _refused_host(self._probes, cuda, refusal[1])
        elif lost := re.search(r"fatal error: (cuda_runtime\.h|crt/\S+): No such file", failure):
            yield from cuda.missing_header(lost[1], "nvcc")
        elif trial.is_mixed:
            outcome = "cannot compile" if failure else "may fail on CUB and Thrust"
            cause = f"the toolkit of {cuda} mixes releases ({trial.releases}), and {outcome}"
            if cuda.wheel_site and cuda.wheel_site.resolve() == pip_site().resolve():
                command, _ = install_nvcc(cuda.wheel_release, cuda.torch, with_runtime=True)
            else:
                command = get_toolkit(self._probes, cuda.wheel_release, cuda.torch, by_name=True)
            hint = "set CUDA_HOME to a toolkit of one release"
            yield Diagnostic("mixed-toolkit", cause, command, hint, is_error=bool(failure))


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


def _refused_host(probes: Probes, cuda: CudaToolkit, rule: str) -> Diagnostic:
    host = f"{cuda.host} (from {cuda.host.origin})"
    cause = f"{cuda} is CUDA {cuda.version}, and refuses {host}: {rule}"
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


def _sure_includes(source: Path) -> Iterator[str]:
    with suppress(OSError):
        yield from unconditional_includes(source.read_text(errors="replace"))


def _try_toolkit(probes: Probes, cuda: CudaToolkit, flags: list[str], *, whole: bool) -> Trial:
    """Unless it is to be `whole`, a toolkit of one release only preprocesses, which is quick."""
    headers = [folder / name for folder in cuda.include for name in _HEADERS]
    wheels = _wheel_versions(cuda)

    def probe() -> tuple[dict[str, Any], list[str]]:
        parts = {"nvcc": str(cuda.version), **_parts(probes, cuda), **wheels}
        step = "-c" if whole or Trial(parts, None).is_mixed else "-E"
        answer = {"parts": parts, "failure": _failure(probes, cuda, [*flags, step])}
        return answer, [str(path) for path in headers]

    question = ["trial", str(cuda.nvcc), cuda.identity, str(cuda.host.path), cuda.host.identity]
    answer = probes.ask([*question, str([flags, wheels, whole, cuda.include])], probe)
    return Trial(answer["parts"], answer["failure"])


def _failure(probes: Probes, cuda: CudaToolkit, flags: list[str]) -> str | None:
    import tempfile

    env = {**probes.environment, "LC_ALL": "C", "CCACHE_DISABLE": "1"}
    include = [word for folder in cuda.include for word in ("-isystem", str(folder))]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.cu")
        source.write_text(_KERNEL)
        command = [str(cuda.nvcc), f"-ccbin={cuda.host.path}", *include, *flags, str(source)]
        result = run([*command, "-o", f"{folder}/trial.out"], env=env, timeout=QUERY_LIMIT)
    return (result.stderr or result.stdout).strip() if result.status else None


def _parts(probes: Probes, cuda: CudaToolkit) -> dict[str, str]:
    parts = {}
    if cuda.ptxas and (version := version_of(probes, cuda.ptxas)):
        parts["ptxas"] = str(version)
    # cicc has no --version, but holds the line that it writes into PTX.
    if cuda.cicc and (found := _search(cuda.cicc, rb"Cuda compilation tools, release (\d+\.\d+)")):
        parts["nvvm"] = found
    header = cuda.find_header("cuda_runtime_api.h")
    if header and (found := _search(header, rb"#define CUDART_VERSION +(\d+)")):
        parts["cudart"] = f"{int(found) // 1000}.{int(found) % 1000 // 10}"
    return parts


def _wheel_versions(cuda: CudaToolkit) -> dict[str, str]:
    """The crt headers do not name their release, but their wheel does."""
    site = cuda.wheel_site
    names = [path.name for path in site.glob("nvidia_cuda_crt-*.dist-info")] if site else []
    found = re.search(r"-(\d+\.\d+)", " ".join(names))
    return {"crt": found[1]} if found else {}


def _search(path: Path, pattern: bytes) -> str | None:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            found = re.search(pattern, data)
            return found[1].decode() if found else None
    except (OSError, ValueError):
        return None
