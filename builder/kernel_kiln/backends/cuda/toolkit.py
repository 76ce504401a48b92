"""The CUDA toolkit: a full one, or a bare nvcc completed by the wheels that Torch brings."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kernel_kiln.backends.cuda import search
from kernel_kiln.backends.cuda.packages import install_headers, install_nvcc, package_of
from kernel_kiln.backends.cuda.search import NAMING_VARIABLES, Nvcc
from kernel_kiln.settings import label
from kernel_kiln.toolchain.fixes import ToolchainError, export
from kernel_kiln.toolchain.host import HostCompiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, pip_site, wheel_folders
from kernel_kiln.util import Diagnostic, KilnError, Version
from kernel_kiln.util.process import capture

# What to suggest where no Torch decides: the first release whose wheels hold nvcc.
_SUGGESTED = Version(13, 0)


class NoNvccError(ToolchainError):
    """Nobody named a toolkit, and none was found."""


@dataclass(frozen=True)
class CudaToolkit:
    nvcc: Path
    host: HostCompiler
    version: Version
    # What follows `sm_` in each architecture that this nvcc compiles for.
    codes: frozenset[str]
    include: tuple[Path, ...]
    cudart: Path
    identity: str
    takes_seed: bool = False
    origin: str = "PATH"
    ptxas: Path | None = None
    cicc: Path | None = None
    # The Torch whose wheels complete it.
    torch: Torch | None = None
    library_folders: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return str(Nvcc(self.nvcc, self.origin))

    @property
    def wheel_release(self) -> Version:
        """The release to install wheels of. They follow Torch, which shares them."""
        return (self.torch.cuda if self.torch else None) or self.version

    @property
    def wheel_site(self) -> Path | None:
        """The site-packages that holds this toolkit, if it came in wheels."""
        layout = r"(.*)/nvidia/cu\d+/bin/ptxas"
        found = re.fullmatch(layout, os.path.normpath(self.ptxas or ""))
        return Path(found[1]) if found else None

    def find_header(self, name: str, more: Sequence[Path] = ()) -> Path | None:
        folders = [*more, *self.include, *map(Path, self.host.system_include)]
        paths = (folder / name for folder in folders)
        return next((path for path in paths if path.is_file()), None)

    def missing_header(self, header: str, user: str) -> Iterator[Diagnostic]:
        """Yield nothing for a header that no package of CUDA's has."""
        if package := package_of(header):
            wheels = f"beside {self.torch}" if self.torch else "in NVIDIA's wheels"
            cause = (
                f"{user} needs {header}, from {package.title}, which is neither in the CUDA "
                f"{self.version} of {self.nvcc} nor {wheels}"
            )
            fixes = install_headers([package], self.wheel_release)
            yield Diagnostic("missing-header", cause, *fixes)


def find_toolkit(probes: Probes, torch: Torch | None, host: HostCompiler) -> CudaToolkit:
    """Without a CUDA Torch to suit, the first nvcc will do."""
    mismatched = []
    for found in search.candidates(probes, torch):
        nvcc = found.path
        answer = probes.ask(["nvcc", str(nvcc)], partial(_probe, probes, nvcc, host))
        version = Version.leading(answer["version"])
        if not (torch and torch.cuda) or version.major == torch.cuda.major:
            break
        mismatched.append((found, version))
    else:
        raise _no_fitting_nvcc(probes, torch, mismatched)

    libraries = [*map(Path, answer["libraries"]), *wheel_folders("lib", version, torch)]
    runtimes = [folder / f"libcudart.so.{version.major}" for folder in libraries]
    cudart = next((path for path in runtimes if path.is_file()), None)
    if cudart is None:
        problem = f"the toolkit of {nvcc} has no {runtimes[0].name}; install its cudart"
        raise KilnError(problem, "nvcc")
    # The toolkit's own headers come first: the wheels only fill its gaps.
    include = [*map(Path, answer["include"]), *wheel_folders("include", version, torch)]
    return CudaToolkit(
        nvcc=nvcc,
        host=host,
        version=version,
        codes=frozenset(answer["codes"]),
        include=tuple(dict.fromkeys(include)),
        cudart=cudart,
        identity=answer["identity"],
        takes_seed=answer["takes_seed"],
        origin=found.origin,
        ptxas=Path(answer["ptxas"]),
        cicc=Path(answer["cicc"]),
        torch=torch,
        # The linker knows the system's folder, and the stand-ins in `stubs` cannot run.
        library_folders=tuple(
            folder
            for folder in dict.fromkeys(libraries)
            if folder.name != "stubs" and folder.parent != Path("/usr/lib")
        ),
    )


def get_toolkit(probes: Probes, cuda: Version, torch: Torch | None, *, by_name: bool) -> str:
    """A command that installs a toolkit of this release, and has builds take it.

    With `by_name` it sets CUDA_HOME, since a build would still find the present toolkit first.
    """
    command, sets_home = install_nvcc(cuda, torch, with_runtime=by_name)
    if sets_home:
        return command
    if by_name:
        home = pip_site() / f"nvidia/cu{cuda.major}"
        return f"{command} && {export('CUDA_HOME', home)}"
    named = [name for name in NAMING_VARIABLES if name in probes.variables]
    return f"{command} && {shlex.join(['unset', *named])}" if named else command


def _no_fitting_nvcc(
    probes: Probes, torch: Torch | None, mismatched: list[tuple[Nvcc, Version]]
) -> ToolchainError:
    if not (torch and torch.cuda):
        command = get_toolkit(probes, _SUGGESTED, None, by_name=False)
        hint = "set CUDA_HOME to a CUDA toolkit"
        return NoNvccError(Diagnostic("no-nvcc", "there is no nvcc", command, hint))
    command = get_toolkit(probes, torch.cuda, torch, by_name=False)
    paths = [nvcc.path for nvcc in search.every_nvcc(probes, torch)]
    others = {path: search.version_of(probes, path) for path in paths}
    fitting = [path for path, v in others.items() if v and v.major == torch.cuda.major]
    for path in sorted(fitting, key=lambda path: others[path] != torch.cuda):
        if path.match("bin/nvcc"):
            command = export("CUDA_HOME", path.parent.parent)
            break
    needs = f"{torch} was built for CUDA {torch.cuda}"
    hint = f"set CUDA_HOME to any CUDA {torch.cuda.major} toolkit"
    if not mismatched:
        return NoNvccError(Diagnostic("no-nvcc", f"{needs}, and there is no nvcc", command, hint))
    nvcc, version = mismatched[0]
    cause = f"{needs}, but {nvcc} is CUDA {version}"
    return ToolchainError(Diagnostic("cuda-major", cause, command, hint))


def _probe(probes: Probes, nvcc: Path, host: HostCompiler) -> tuple[dict[str, Any], list[str]]:
    env = probes.environment
    release = search.release_in(capture([nvcc, "--version"], env=env))
    problem = f"{nvcc} is not nvcc; point {label('CUDA_HOME')} at a CUDA toolkit"
    if not release:
        raise KilnError(problem, "nvcc")
    # nvcc may be a wrapper script, so only its own report says where the toolkit is.
    dry_run = [str(nvcc), "--dryrun", f"-ccbin={host.path}", "-x", "cu", "-c", os.devnull]
    report = capture(dry_run, env=env, stderr_too=True)
    places = dict(re.findall(r"^#\$ (\w+)=(.*)", report, re.MULTILINE))
    if "_HERE_" not in places:
        raise KilnError(problem, "nvcc")
    here = Path(places["_HERE_"].strip())
    top = here.parent
    named = places.get("INCLUDES", "") + places.get("SYSTEM_INCLUDES", "")
    include = [*re.findall(r'"(?:-I)?(/[^"]*)"', named), top / "include", top / "include/cccl"]
    libraries = re.findall(r'"-L([^"]*)"', places.get("LIBRARIES", ""))
    libraries += [top / "lib64", top / "lib", f"/usr/lib/{os.uname().machine}-linux-gnu"]
    usage = capture([nvcc, "--help"], env=env)
    cicc = Path(places.get("CICC_PATH", top / "nvvm/bin"), "cicc")
    answer = {
        "version": str(release),
        "ptxas": str(here / "ptxas"),
        "cicc": str(cicc),
        "codes": sorted(set(re.findall(r"'sm_(\d+[af]?)'", usage))),
        "takes_seed": "--frandom-seed" in usage,
        "include": _existing_folders(include),
        "libraries": _existing_folders(libraries),
    }
    tools = ("nvcc", "nvcc.profile", "cudafe++", "ptxas", "fatbinary")
    files = [nvcc, *(here / tool for tool in tools), cicc]
    files.append(Path(places.get("NVVMIR_LIBRARY_DIR", top), "libdevice.10.bc"))
    return answer, [str(file) for file in files]


def _existing_folders(folders: list[str | Path]) -> list[str]:
    # The compiler has /usr/include already; naming it again breaks `#include_next`.
    resolved = dict.fromkeys(Path(folder).resolve() for folder in folders)
    return [str(path) for path in resolved if path.is_dir() and path != Path("/usr/include")]
