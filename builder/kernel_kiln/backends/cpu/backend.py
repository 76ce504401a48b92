"""The CPU needs nothing but the C++ compiler, and works with any Torch."""

from kernel_kiln.backends.protocol import Backend, Search, TorchParts
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.torch import Torch


class CpuBackend:
    name = "cpu"

    def check_settings(self, settings: Settings) -> None:
        pass

    def why_unusable(self, torch: Torch) -> None:
        return None

    def toolkit_of(self, torch: Torch) -> None:
        return None

    def torch_parts(self, torch: Torch) -> TorchParts:
        return TorchParts()

    def find_compiler(self, search: Search) -> None:
        return None

    def owns_header(self, header: str) -> bool:
        return False


BACKEND: Backend = CpuBackend()
