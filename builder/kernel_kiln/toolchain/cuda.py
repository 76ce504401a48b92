"""The CUDA toolkit: a full one, or a bare nvcc completed by the wheels that Torch brings."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_kiln.errors import KilnError
from kernel_kiln.process import capture
from kernel_kiln.settings import label
from kernel_kiln.toolchain.host import HostCompiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.versions import Version

_STANDARD_NVCC = Path("/usr/local/cuda/bin/nvcc")


class NoNvccError(KilnError):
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


def find_toolkit(probes: Probes, torch: Torch, host: HostCompiler) -> CudaToolkit:
    assert torch.cuda is not None
    mismatched = []
    for nvcc in _candidates(probes, torch):
        answer = _ask_nvcc(probes, nvcc, host)
        version = Version.leading(answer["version"])
        if version.major == torch.cuda.major:
            break
        mismatched.append(f"{nvcc} is CUDA {version}")
    else:
        mend = f"set CUDA_HOME to a CUDA {torch.cuda.major} toolkit"
        if torch.cuda.major >= 13:
            # Unless they are named, pip takes the newest nvvm and crt, which do not fit.
            wheels = f"cuda-toolkit[nvcc,nvvm,crt,cccl]=={torch.cuda}.*"
            mend = f"run `{sys.executable} -m pip install '{wheels}'`, or {mend}"
        needs = f"Torch {torch.full_version} was built for CUDA {torch.cuda}"
        if mismatched:
            raise KilnError(f"{needs}, but {mismatched[0]}; {mend}")
        raise NoNvccError(f"{needs}, and there is no nvcc; {mend}")

    libraries = [*map(Path, answer["libraries"]), *torch.wheel_folders("lib")]
    runtimes = [folder / f"libcudart.so.{version.major}" for folder in libraries]
    cudart = next((path for path in runtimes if path.is_file()), None)
    if cudart is None:
        raise KilnError(f"the toolkit of {nvcc} has no {runtimes[0].name}; install its cudart")
    return CudaToolkit(
        nvcc=nvcc,
        host=host,
        version=version,
        codes=frozenset(answer["codes"]),
        # The toolkit's own headers come first: the wheels only fill its gaps.
        include=tuple(
            dict.fromkeys([*map(Path, answer["include"]), *torch.wheel_folders("include")])
        ),
        cudart=cudart,
        identity=answer["identity"],
        takes_seed=answer["takes_seed"],
    )


def _candidates(probes: Probes, torch: Torch) -> Iterator[Path]:
    """Yield the nvcc that the user named, or else each one that is to be found."""
    for variable in ("CUDA_HOME", "CUDACXX", "CUDA_PATH"):
        if value := probes.variables.get(variable):
            nvcc = probes.which(value if variable == "CUDACXX" else f"{value}/bin/nvcc")
            if nvcc is None:
                raise KilnError(
                    f"{label(variable)} is {value!r}, where there is no nvcc; "
                    "point it at a CUDA toolkit, or unset it"
                )
            yield nvcc
            return
    wheels = [folder / "nvcc" for folder in torch.wheel_folders("bin")]
    for place in ("nvcc", *wheels, _STANDARD_NVCC):
        if nvcc := probes.which(str(place)):
            yield nvcc


def _ask_nvcc(probes: Probes, nvcc: Path, host: HostCompiler) -> dict[str, Any]:
    def probe() -> tuple[dict[str, Any], list[str]]:
        env = {**os.environ, **probes.variables}
        release = re.search(r"release (\d+\.\d+)", capture([nvcc, "--version"], env=env))
        if not release:
            raise KilnError(f"{nvcc} is not nvcc; point {label('CUDA_HOME')} at a CUDA toolkit")
        # nvcc may be a wrapper script, so only its own report says where the toolkit is.
        dry_run = [str(nvcc), "--dryrun", f"-ccbin={host.path}", "-x", "cu", "-c", os.devnull]
        report = capture(dry_run, env=env, stderr_too=True)
        places = dict(re.findall(r"^#\$ (\w+)=(.*)", report, re.MULTILINE))
        here = Path(places["_HERE_"].strip())
        top = here.parent
        named = places.get("INCLUDES", "") + places.get("SYSTEM_INCLUDES", "")
        include = [*re.findall(r'"(?:-I)?(/[^"]*)"', named), top / "include", top / "include/cccl"]
        libraries = re.findall(r'"-L([^"]*)"', places.get("LIBRARIES", ""))
        libraries += [top / "lib64", top / "lib", f"/usr/lib/{os.uname().machine}-linux-gnu"]
        usage = capture([nvcc, "--help"], env=env)
        answer = {
            "version": release[1],
            "codes": sorted(set(re.findall(r"'sm_(\d+[af]?)'", usage))),
            "takes_seed": "--frandom-seed" in usage,
            "include": _existing_folders(include),
            "libraries": _existing_folders(libraries),
        }
        tools = ("nvcc", "nvcc.profile", "cudafe++", "ptxas", "fatbinary")
        files = [nvcc, *(here / tool for tool in tools)]
        files.append(Path(places.get("CICC_PATH", top / "nvvm/bin"), "cicc"))
        files.append(Path(places.get("NVVMIR_LIBRARY_DIR", top), "libdevice.10.bc"))
        return answer, [str(file) for file in files]

    return probes.ask(["nvcc", str(nvcc)], probe)


def _existing_folders(folders: list[str | Path]) -> list[str]:
    # The compiler has /usr/include already; naming it again breaks `#include_next`.
    resolved = dict.fromkeys(Path(folder).resolve() for folder in folders)
    return [str(path) for path in resolved if path.is_dir() and path != Path("/usr/include")]
