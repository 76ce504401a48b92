"""The installed Torch, read from its files: importing it takes seconds."""

import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.errors import KilnError
from kernel_kiln.versions import Version


@dataclass(frozen=True)
class Torch:
    root: Path
    full_version: str
    commit: str
    cuda: Version | None
    cxx11_abi: bool
    # The macros that Torch's CMake package gives to users of each backend's library.
    cpu_defines: tuple[str, ...]
    cuda_defines: tuple[str, ...]

    @property
    def version(self) -> Version:
        return Version.leading(self.full_version)

    def wheel_folders(self, name: str) -> list[Path]:
        """The `include`, `lib` or `bin` folders of the NVIDIA wheels beside this Torch."""
        assert self.cuda is not None
        # CUDA 13 wheels share `nvidia/cu13`; CUDA 12 wheels have a folder each.
        shared = f"cu{self.cuda.major}"
        folders = [
            folder
            for folder in sorted(self.root.parent.glob(f"nvidia/*/{name}"))
            if folder.parent.name == shared or not re.fullmatch(r"cu\d+", folder.parent.name)
        ]
        return sorted(folders, key=lambda folder: folder.parent.name != shared)


def find_torch() -> Torch:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise KilnError(f"Torch is not installed; run `{sys.executable} -m pip install torch`")
    return read_torch(Path(spec.origin).parent)


def version_values(text: str) -> dict[str, str]:
    """The strings that Torch's `version.py` assigns."""
    assignment = r"""^(\w+)(?::[^=\n]*)?\s*=\s*['"]([^'"]*)['"]"""
    return dict(re.findall(assignment, text, re.MULTILINE))


def read_torch(root: Path) -> Torch:
    values = version_values(_text(root / "version.py"))
    if "__version__" not in values or not (root / "include/torch/library.h").is_file():
        raise KilnError(f"the Torch in {root} lacks its version or headers; reinstall it")
    targets = _text(root / "share/cmake/Caffe2/Caffe2Targets.cmake")
    return Torch(
        root=root,
        full_version=values["__version__"],
        commit=values.get("git_version", ""),
        cuda=Version.leading(values["cuda"]) if values.get("cuda") else None,
        cxx11_abi="CXX11_ABI=0" not in _text(root / "share/cmake/Torch/TorchConfig.cmake"),
        cpu_defines=_defines(targets, "torch_cpu"),
        cuda_defines=_defines(targets, "torch_cuda"),
    )


def _defines(targets: str, library: str) -> tuple[str, ...]:
    pattern = rf'set_target_properties\({library} PROPERTIES\s+INTERFACE_COMPILE_DEFINITIONS "(.*)"'
    match = re.search(pattern, targets)
    return tuple(match[1].split(";")) if match else ()


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
