"""The installed Torch, read from its files: importing it takes seconds."""

import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernel_kiln.toolchain.fixes import ToolchainError, pip_install
from kernel_kiln.util import Diagnostic, Version

# The folders of Torch's own headers.
TORCH_FOLDERS = ("ATen", "c10", "caffe2", "torch")
_API = "torch/csrc/api/include"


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
    # Where its headers and libraries are, if they are not in `root`, as with conda's.
    headers: Path | None = None
    libraries: Path | None = None

    @property
    def include(self) -> Path:
        return self.headers or self.root / "include"

    @property
    def include_folders(self) -> list[Path]:
        """conda keeps a few other projects' headers in the usual place."""
        rest = [self.root / "include"] if self.headers and (self.root / "include").is_dir() else []
        return [self.include, self.include / _API, *rest]

    @property
    def lib(self) -> Path:
        return self.libraries or self.root / "lib"

    @property
    def core_library(self) -> Path:
        return self.lib / "libc10.so"

    @cached_property
    def lowest_standard(self) -> int:
        """The oldest C++ that its headers take, such as 17."""
        demand = re.search(r"#\s*error C\+\+(\d\d) or later", _text(self.include / "ATen/ATen.h"))
        return int(demand[1]) if demand else 17

    @property
    def gpu(self) -> str | None:
        """The kind of GPU that it was built for."""
        return "CUDA" if self.cuda else self.other_gpu

    @property
    def built_for(self) -> str:
        return f"CUDA {self.cuda}" if self.cuda else self.other_gpu or "the CPU only"

    @property
    def version(self) -> Version:
        return Version.leading(self.full_version)

    def __str__(self) -> str:
        return f"Torch {self.full_version} in {self.root.parent}"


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
    folders.sort(key=lambda folder: folder.parent.name != shared)
    # conda's Torch takes them from its environment, whichever nvcc is used.
    if torch and torch.cuda and torch.cuda.major == cuda.major and is_from_conda(torch.root):
        folders += sorted(Path(sys.prefix).glob(f"targets/*-linux/{name}"))
    return folders


def is_from_conda(root: Path) -> bool:
    """Whether conda installed the Torch in `root`, so that pip must not replace it."""
    if not any(any(parent.glob("conda-meta/pytorch-[0-9]*.json")) for parent in root.parents[:4]):
        return False
    installers = root.parent.glob("torch-*.dist-info/INSTALLER")
    return not any(_text(path).strip() in ("pip", "uv") for path in installers)


def pip_site() -> Path:
    """Where pip installs. Torch may come from elsewhere, such as the system's packages."""
    return Path(sysconfig.get_path("platlib"))


def find_torch() -> Torch:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise ToolchainError(Diagnostic("torch", "Torch is not installed", pip_install("torch")))
    # An editable source build keeps what it compiled apart from its Python files.
    others = [*map(Path, spec.submodule_search_locations or ()), pip_site() / "torch"]
    return read_torch(Path(spec.origin).parent, others)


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


def read_torch(root: Path, other_roots: Sequence[Path] = ()) -> Torch:
    roots = [root, *other_roots]
    values = version_values(next(filter(None, (_text(each / "version.py") for each in roots)), ""))
    if not re.match(r"\d+\.\d+", values.get("__version__", "")):
        raise ToolchainError(_incomplete(root, "version"))
    lib = next((each / "lib" for each in roots if (each / "lib/libc10.so").exists()), root / "lib")
    # conda and Linux distributions link the libraries from a prefix, which has the headers too.
    real_lib = (lib / "libc10.so").resolve().parent
    prefixes = [*real_lib.parents[:2], Path(sys.prefix), Path(sys.base_prefix)]
    version = Version.leading(values["__version__"])
    places = [place for place in (*roots, *prefixes) if _has_headers(place, version, place == root)]
    if not places:
        raise ToolchainError(_incomplete(root, "headers"))
    packages = [place / "share/cmake" for place in (root, places[0])]
    cmake = next((folder for folder in packages if (folder / "Torch").is_dir()), packages[0])
    targets = _text(cmake / "Caffe2/Caffe2Targets.cmake")
    return Torch(
        root=root,
        full_version=values["__version__"],
        commit=values.get("git_version", ""),
        cuda=Version.leading(values["cuda"]) if values.get("cuda") else None,
        cxx11_abi="CXX11_ABI=0" not in _text(cmake / "Torch/TorchConfig.cmake"),
        cpu_defines=_defines(targets, "torch_cpu"),
        cuda_defines=_defines(targets, "torch_cuda"),
        other_gpu="ROCm" if values.get("hip") else "XPU" if values.get("xpu") else None,
        headers=None if places[0] == root else places[0] / "include",
        libraries=None if lib == root / "lib" else lib,
    )


def _has_headers(place: Path, version: Version, is_own: bool) -> bool:
    """Any place but its own may have those of another Torch."""
    include = place / "include"
    if not os.path.isfile(include / "torch/library.h"):  # noqa: PTH113
        return False
    text = _text(include / "torch/headeronly/version.h") + _text(include / _API / "torch/version.h")
    numbers = re.findall(r"#define TORCH_VERSION_(?:MAJOR|MINOR) (\d+)", text)
    return is_own or tuple(map(int, numbers[:2])) == version


def _incomplete(root: Path, part: str) -> Diagnostic:
    cause = f"the Torch in {root} lacks its {part}"
    if is_from_conda(root):
        return Diagnostic("torch", cause, "conda install --force-reinstall pytorch libtorch")
    if any(root.parent.glob("torch-*.dist-info/RECORD")):
        return Diagnostic("torch", cause, pip_install("--force-reinstall", "--no-deps", "torch"))
    return Diagnostic("torch", cause, hint="install its development files, or finish its build")


def _defines(targets: str, library: str) -> tuple[str, ...]:
    pattern = rf'set_target_properties\({library} PROPERTIES\s+INTERFACE_COMPILE_DEFINITIONS "(.*)"'
    match = re.search(pattern, targets)
    return tuple(match[1].split(";")) if match else ()


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
