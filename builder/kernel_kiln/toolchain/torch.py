"""The installed Torch, read from its files: importing it takes seconds."""

import importlib.util
import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.toolchain.findings import Finding, ToolchainError, pip_install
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
    # "ROCm" or "XPU", if it was built for one of those.
    other_gpu: str | None = None

    @property
    def built_for(self) -> str:
        return f"CUDA {self.cuda}" if self.cuda else self.other_gpu or "the CPU only"

    @property
    def version(self) -> Version:
        return Version.leading(self.full_version)

    def __str__(self) -> str:
        return f"Torch {self.full_version} in {self.root.parent}"


def wanted_cuda(torch: Torch | None, toolkit: Version) -> Version:
    """The release that this environment runs: Torch's, or else the toolkit's own."""
    return (torch.cuda if torch else None) or toolkit


def wheel_folders(name: str, cuda: Version, torch: Torch | None) -> list[Path]:
    """The `include`, `lib` or `bin` folders of NVIDIA's wheels, beside Torch or from pip."""
    # CUDA 13 wheels share `nvidia/cu13`; CUDA 12 wheels have a folder each.
    shared = f"cu{cuda.major}"
    folders = [
        folder
        for site in dict.fromkeys([*([torch.root.parent] if torch else []), pip_site()])
        for folder in sorted(site.glob(f"nvidia/*/{name}"))
        if folder.parent.name == shared or not re.fullmatch(r"cu\d+", folder.parent.name)
    ]
    return sorted(folders, key=lambda folder: folder.parent.name != shared)


def pip_site() -> Path:
    """Where pip installs. Torch may come from elsewhere, such as the system's packages."""
    return Path(sysconfig.get_path("platlib"))


def find_torch() -> Torch:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise ToolchainError(Finding("torch", "Torch is not installed", pip_install("torch")))
    return read_torch(Path(spec.origin).parent)


def optional_torch() -> Torch | None:
    """For what can do without, such as a tvm-ffi kernel."""
    try:
        return find_torch()
    except ToolchainError:
        return None


def version_values(text: str) -> dict[str, str]:
    """The strings that Torch's `version.py` assigns."""
    assignment = r"""^(\w+)(?::[^=\n]*)?\s*=\s*['"]([^'"]*)['"]"""
    return dict(re.findall(assignment, text, re.MULTILINE))


def read_torch(root: Path) -> Torch:
    values = version_values(_text(root / "version.py"))
    has_version = re.match(r"\d+\.\d+", values.get("__version__", ""))
    if not has_version or not (root / "include/torch/library.h").is_file():
        cause = f"the Torch in {root} lacks its version or headers"
        raise ToolchainError(Finding("torch", cause, pip_install("--force-reinstall", "torch")))
    targets = _text(root / "share/cmake/Caffe2/Caffe2Targets.cmake")
    return Torch(
        root=root,
        full_version=values["__version__"],
        commit=values.get("git_version", ""),
        cuda=Version.leading(values["cuda"]) if values.get("cuda") else None,
        cxx11_abi="CXX11_ABI=0" not in _text(root / "share/cmake/Torch/TorchConfig.cmake"),
        cpu_defines=_defines(targets, "torch_cpu"),
        cuda_defines=_defines(targets, "torch_cuda"),
        other_gpu="ROCm" if values.get("hip") else "XPU" if values.get("xpu") else None,
    )


def _defines(targets: str, library: str) -> tuple[str, ...]:
    pattern = rf'set_target_properties\({library} PROPERTIES\s+INTERFACE_COMPILE_DEFINITIONS "(.*)"'
    match = re.search(pattern, targets)
    return tuple(match[1].split(";")) if match else ()


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
