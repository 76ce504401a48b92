"""Where an nvcc may be, and how each one was found."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.settings import label
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, pip_site, wheel_folders
from kernel_kiln.util import Diagnostic, KilnError, Version
from kernel_kiln.util.process import capture

NAMING_VARIABLES = ("CUDA_HOME", "CUDACXX", "CUDA_PATH")
SYSTEM = Path("/usr/local")


class Nvcc(NamedTuple):
    path: Path
    # One of NAMING_VARIABLES, or PATH, wheel or system.
    origin: str

    def __str__(self) -> str:
        origins = {"wheel": "NVIDIA's wheels", "system": "the system"}
        return f"{self.path} (from {origins.get(self.origin, self.origin)})"


def candidates(probes: Probes, torch: Torch | None) -> Iterator[Nvcc]:
    """Yield the nvcc that the user named, or else each one that a build may take."""
    for variable in NAMING_VARIABLES:
        if value := probes.variables.get(variable):
            if nvcc := _named(probes, variable):
                yield nvcc
                return
            cause = f"{label(variable)} is {value!r}, where there is no nvcc"
            hint = "point it at a CUDA toolkit"
            raise ToolchainError(Diagnostic("nvcc", cause, f"unset {variable}", hint))
    yield from _unnamed(probes, torch)


def every_nvcc(probes: Probes, torch: Torch | None) -> list[Nvcc]:
    """Also those that a build takes only when it is told to."""
    found = [_named(probes, name) for name in NAMING_VARIABLES if name in probes.variables]
    found += _unnamed(probes, torch)
    found += [Nvcc(path, "system") for path in sorted(SYSTEM.glob("cuda-*/bin/nvcc"))]
    distinct: dict[Path, Nvcc] = {}
    for nvcc in filter(None, found):
        distinct.setdefault(nvcc.path.resolve(), nvcc)
    return list(distinct.values())


def version_of(probes: Probes, program: Path) -> Version | None:
    """The release that nvcc or one of its tools reports, or None if it does not run."""
    try:
        return release_in(capture([program, "--version"], env=probes.environment))
    except KilnError:
        return None


def release_in(report: str) -> Version | None:
    release = re.search(r"release (\d+\.\d+)", report)
    return Version.leading(release[1]) if release else None


def _named(probes: Probes, variable: str) -> Nvcc | None:
    value = probes.variables[variable]
    path = probes.which(value if variable == "CUDACXX" else f"{value}/bin/nvcc")
    return Nvcc(path, variable) if path else None


def _unnamed(probes: Probes, torch: Torch | None) -> Iterator[Nvcc]:
    wheels = wheel_folders("bin", torch.cuda, torch) if torch and torch.cuda else []
    wheels += sorted(pip_site().glob("nvidia/cu[0-9]*/bin"))
    places = [("nvcc", "PATH"), *((f"{folder}/nvcc", "wheel") for folder in dict.fromkeys(wheels))]
    for place, origin in (*places, (f"{SYSTEM}/cuda/bin/nvcc", "system")):
        if path := probes.which(place):
            yield Nvcc(path, origin)
