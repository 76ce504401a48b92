"""All that differs between a Torch kernel, a pybind11 one and a tvm-ffi one."""

import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.plan.ops_name import TORCH_MACRO, TVM_FFI_MACRO, WRAPPERS
from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.free_threading import is_free_threaded
from kernel_kiln.toolchain.tvm_ffi import TvmFfi

_LIMITED_API = "Py_LIMITED_API=0x03090000"


@dataclass(frozen=True)
class Framework:
    """What a kernel is compiled against, and how Python loads it."""

    # It names the template of `_ops.py` too.
    name: str
    # The macro that gives sources the id, and what follows the id in the library's name.
    name_macro: str
    library_suffix: str
    # The framework's folder.
    root: Path
    standard: int
    include: tuple[Path, ...]
    defines: tuple[str, ...]
    libraries: tuple[Path, ...]
    # A small one that importing the framework loads, and the C++ runtime with it.
    core_library: Path
    # For Kiln's own Python module. Empty if the library is none.
    module_flags: tuple[str, ...] = ()
    # Whether importing the framework loads an OpenMP runtime.
    brings_openmp: bool = False
    # The library that brings the vendor's, such as cuBLAS, and how the symbols of those start.
    vendor_provider: Path | None = None
    vendor_prefixes: tuple[str, ...] = ()


def framework_of(project: Project, toolchain: Toolchain, *, pybind11: bool = False) -> Framework:
    if toolchain.tvm_ffi:
        return _tvm_ffi(toolchain.tvm_ffi)
    framework = _torch(project, toolchain)
    return _with_pybind11(framework) if pybind11 else framework


def _torch(project: Project, toolchain: Toolchain) -> Framework:
    torch, python = toolchain.torch, toolchain.python_include
    assert torch is not None
    assert python is not None
    defines = [_LIMITED_API, *torch.cpu_defines, f"_GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}"]
    parts = toolchain.backend.torch_parts(torch)
    defines += parts.defines
    names = ["torch", "torch_cpu", "c10", *parts.libraries]
    libraries = {name: torch.lib / f"lib{name}.so" for name in names}
    if stable_abi := project.stable_abi.get(toolchain.backend.name):
        defines.append(f"TORCH_TARGET_VERSION={stable_abi.major << 56 | stable_abi.minor << 48:#x}")
    return Framework(
        name="torch",
        name_macro=TORCH_MACRO,
        library_suffix=".abi3.so",
        root=torch.root,
        standard=20 if torch.version >= (2, 12) else 17,
        include=(WRAPPERS, *torch.include_folders, python),
        defines=tuple(defines),
        libraries=tuple(libraries.values()),
        core_library=torch.core_library,
        module_flags=(f"-D{_LIMITED_API}", "-isystem", str(python)),
        brings_openmp=True,
        vendor_provider=libraries.get(parts.vendor_provider or ""),
        vendor_prefixes=parts.vendor_prefixes,
    )


def _with_pybind11(torch: Framework) -> Framework:
    defines = [define for define in torch.defines if define != _LIMITED_API]
    if is_free_threaded():
        # A free-threaded Python has no limited API, even for Kiln's own module.
        torch = replace(torch, module_flags=torch.module_flags[1:])
    return replace(
        torch,
        name="pybind11",
        library_suffix=sysconfig.get_config_var("EXT_SUFFIX"),
        # As torch.utils.cpp_extension does. Without it, torch/torch.h lacks the tensor's caster.
        defines=(*defines, "TORCH_API_INCLUDE_EXTENSION_H"),
        libraries=(torch.core_library.with_name("libtorch_python.so"), *torch.libraries),
    )


def _tvm_ffi(tvm_ffi: TvmFfi) -> Framework:
    return Framework(
        name="tvm-ffi",
        name_macro=TVM_FFI_MACRO,
        library_suffix=".so",
        root=tvm_ffi.root,
        standard=20,
        include=(tvm_ffi.root / "include",),
        defines=(),
        libraries=(tvm_ffi.core_library,),
        core_library=tvm_ffi.core_library,
    )
