"""Find and run cuobjdump and nvdisasm, which nvcc's wheel does not include."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from kernel_kiln.backends.cuda.toolkit import find_toolkit
from kernel_kiln.binary.cubin import GpuKernel, read_kernels
from kernel_kiln.binary.fatbin import FatbinEntry
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.toolchain.host import find_host_compiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import optional_torch, pip_site, wheel_folders
from kernel_kiln.util import BuildState, Digests, KilnError, process


class CudaTools:
    """Each tool is looked for only when it is first needed."""

    def __init__(self, state: BuildState, settings: Settings) -> None:
        self._probes = Probes(state, Digests(state.digests), settings.variables)
        self._found: dict[str, Path] = {}

    def kernels(self, entries: Iterable[FatbinEntry]) -> list[GpuKernel]:
        """A template that several sources instantiate alike counts as one kernel."""
        found: list[GpuKernel] = []
        for entry in entries:
            if not entry.is_ptx:
                found += read_kernels(self._cubin(entry), entry)
        return list(dict.fromkeys(found))

    def sass(self, kernel: GpuKernel) -> str:
        nvdisasm = self.find("nvdisasm", "--sass")
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            Path(cubin.name).write_bytes(kernel.cubin)
            options = ["--print-code", "--print-line-info", "-fun", str(kernel.symbol_index)]
            return process.capture([nvdisasm, *options, cubin.name]).strip("\n") + "\n"

    def find(self, name: str, purpose: str) -> Path:
        if name in self._found:
            return self._found[name]
        for place in [*(str(folder / name) for folder in self._folders()), name]:
            if path := self._probes.which(place):
                return self._found.setdefault(name, path)
        # No version is pinned: a newer tool reads older code, and some releases have no wheel.
        command = pip_install(f"nvidia-cuda-{name}")
        raise KilnError(f"{purpose} needs {name}; run `{command}`", "tool-missing")

    def _cubin(self, entry: FatbinEntry) -> bytes:
        if entry.code.startswith(b"\x7fELF"):
            return entry.code
        cuobjdump = self.find("cuobjdump", "reading compressed GPU code")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "code.fatbin").write_bytes(entry.as_fatbin)
            command = [str(cuobjdump), "--extract-elf", "all", "code.fatbin"]
            status, _, stderr = process.run(command, cwd=folder, timeout=process.QUERY_LIMIT)
            cubins = list(Path(folder).glob("*.cubin"))
            if status != 0 or len(cubins) != 1:
                problem = f"{cuobjdump} cannot unpack the GPU code ({stderr.strip()})"
                raise KilnError(f"{problem}; install one at least as new as nvcc", "tool-failed")
            return cubins[0].read_bytes()

    def _folders(self) -> list[Path]:
        probes, torch = self._probes, optional_torch()
        variable = "CUDAHOSTCXX" if "CUDAHOSTCXX" in probes.variables else "CXX"
        cuda = find_toolkit(probes, torch, find_host_compiler(probes, variable))
        return [
            (cuda.ptxas or cuda.nvcc).parent,
            *wheel_folders("bin", cuda.version, torch),
            *sorted(pip_site().glob("nvidia/cu[0-9]*/bin")),
        ]
