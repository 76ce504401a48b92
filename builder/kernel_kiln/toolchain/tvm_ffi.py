"""The installed tvm-ffi, read from its files: importing it imports Torch."""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.toolchain.fixes import ToolchainError, pip_install
from kernel_kiln.util import Diagnostic, Version

_DISTRIBUTION = "apache-tvm-ffi"
_PARTS = ("_version.py", "include/tvm/ffi/c_api.h", "lib/libtvm_ffi.so")


@dataclass(frozen=True)
class TvmFfi:
    root: Path
    full_version: str

    @property
    def core_library(self) -> Path:
        return self.root / "lib/libtvm_ffi.so"

    @property
    def version(self) -> Version:
        return Version.leading(self.full_version)


def find_tvm_ffi() -> TvmFfi:
    spec = importlib.util.find_spec("tvm_ffi")
    if spec is None or spec.origin is None:
        cause = "a [tvm-ffi] kernel needs tvm-ffi, which is not installed"
        raise ToolchainError(Diagnostic("tvm-ffi", cause, pip_install(_DISTRIBUTION)))
    root = Path(spec.origin).parent
    is_whole = all((root / part).is_file() for part in _PARTS)
    text = (root / "_version.py").read_text(errors="replace") if is_whole else ""
    version = re.search(r"""(?m)^__version__ *=.*?['"](\d+\.\d[^'"]*)""", text)
    if not version:
        cause = f"the tvm-ffi in {root} lacks its version, headers or library"
        command = pip_install("--force-reinstall", _DISTRIBUTION)
        raise ToolchainError(Diagnostic("tvm-ffi", cause, command))
    return TvmFfi(root, version[1])
