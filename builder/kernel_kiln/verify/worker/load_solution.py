"""Load a built solution, in a process that loads no other."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

import kernels
from kernel_kiln.util import KilnError
from kernel_kiln.variant.metadata import read_metadata
from kernel_kiln.verify.model import Solution
from kernel_kiln.verify.trace.solution_project import PYTHON_SOURCES
from kernel_kiln.verify.worker.solution_imports import allow_plain_imports


def load_solution(solution: Solution, variant: Path) -> Callable[..., Any]:
    """Return the entry function, which takes and returns Torch's tensors."""
    is_tvm_ffi = solution.is_native and solution.binding == "tvm-ffi"
    if is_tvm_ffi:
        _prevent_addon_build()
    backend = (read_metadata(variant) or {})["backend"]["type"]
    kernel = kernels.get_local_kernel(variant.parent, backend=backend)
    symbol = solution.entry_symbol
    if not solution.is_native:
        function = getattr(_entry_module(solution, kernel, variant), symbol, None)
        hint = f"define it in {solution.entry_file}"
    elif is_tvm_ffi:
        function = _exported(kernel.ops, symbol)
        hint = "export it with TVM_FFI_DLL_EXPORT_TYPED_FUNC"
    else:
        function = getattr(kernel.ops, symbol, None)
        hint = "bind it in PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)"
    if not callable(function):
        problem = f"the solution has no function {symbol!r}; {hint}, or fix entry_point"
        raise KilnError(problem, "bad-solution")
    entry: Callable[..., Any] = function
    return entry


def _entry_module(solution: Solution, kernel: ModuleType, variant: Path) -> ModuleType:
    package = f"{kernel.__name__}.{PYTHON_SOURCES}"
    allow_plain_imports(package, variant / PYTHON_SOURCES)
    parts = PurePosixPath(solution.entry_file).with_suffix("").parts
    return importlib.import_module(".".join([package, *parts]).removesuffix(".__init__"))


def _prevent_addon_build() -> None:
    """Importing tvm_ffi compiles an addon for an older Torch, unless that is installed."""
    names = ("__dlpack_c_exchange_api__", "__c_dlpack_exchange_api__")
    is_built_in = any(hasattr(torch.Tensor, name) for name in names)
    if not (is_built_in or importlib.util.find_spec("torch_c_dlpack_ext")):
        os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")


def _exported(library: Any, symbol: str) -> Callable[..., Any] | None:
    try:
        # An attribute could be one of the module's own methods.
        function = library.get_function(symbol)
    except AttributeError:
        return None
    # With or without the addon, tvm-ffi takes Torch's current stream from the first CUDA tensor.
    return lambda *arguments: _for_torch(function(*arguments))


def _for_torch(value: Any) -> Any:
    if value is None or isinstance(value, torch.Tensor | str | bytes):
        return value
    if isinstance(value, Sequence):
        return tuple(map(_for_torch, value))
    return from_dlpack(value) if hasattr(value, "__dlpack__") else value
