"""NVIDIA's readers of GPU code, which nvcc's wheel does not bring."""

from pathlib import Path

from kernel_kiln.backends.cuda.toolkit import find_toolkit
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.toolchain.host import find_host_compiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import optional_torch, pip_site, wheel_folders
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.digests import Digests


class Tools:
    def __init__(self, state: Path, settings: Settings) -> None:
        self._probes = Probes(state / "probes", Digests(state / "digests.json"), settings.variables)
        self._found: dict[str, Path] = {}

    def find(self, name: str, purpose: str) -> Path:
        if name not in self._found:
            places = [*(str(folder / name) for folder in self._folders()), name]
            path = next(filter(None, map(self._probes.which, places)), None)
            if path is None:
                # A newer one reads older code, and there is no wheel for each release.
                command = pip_install(f"nvidia-cuda-{name}")
                raise KilnError(f"{purpose} needs {name}, and there is none; run `{command}`")
            self._found[name] = path
        return self._found[name]

    def _folders(self) -> list[Path]:
        probes, torch = self._probes, optional_torch()
        variable = "CUDAHOSTCXX" if "CUDAHOSTCXX" in probes.variables else "CXX"
        cuda = find_toolkit(probes, torch, find_host_compiler(probes, variable))
        return [
            (cuda.ptxas or cuda.nvcc).parent,
            *wheel_folders("bin", cuda.version, torch),
            *sorted(pip_site().glob("nvidia/cu[0-9]*/bin")),
        ]
