"""Load a built candidate, through the real `kernels`. A process loads only one solution."""

import builtins
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

import kernels
from kernel_kiln.util import KilnError
from kernel_kiln.variant.loader import get_on_backend
from kernel_kiln.variant.metadata import read_metadata
from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import Built, BuiltProject, BuiltSolution
from kernel_kiln.verify.model import Solution, Workload
from kernel_kiln.verify.trace.solution_project import PYTHON_SOURCES
from kernel_kiln.verify.worker.references import declared

_solutions: dict[Path, Callable[..., Any]] = {}
_NEVER_OWN = {*sys.stdlib_module_names, "numpy", "tilelang", "torch", "triton"}


def function_of(built: Built, workload: Workload, device: str) -> Callable[..., Any]:
    stages.enter(stages.LOADING)
    definition = workload.definition
    if isinstance(built, BuiltSolution):
        if built.variant not in _solutions:
            _solutions[built.variant] = load_solution(built.solution, built.variant)
        _require_style(_solutions[built.variant], workload, built.solution.takes_outputs)
        return _solutions[built.variant]
    kernel = load_project(built, device)
    if call := declared(definition).call:
        return partial(call, kernel)
    function: Callable[..., Any] | None = getattr(kernel, definition.name, None)
    if function is None:
        hint = "rename the reference, or give it call="
        raise KilnError(f"the kernel has no function {definition.name}; {hint}", "bad-workload")
    return function


def _require_style(function: Callable[..., Any], workload: Workload, takes_outputs: bool) -> None:
    if not isinstance(function, FunctionType):
        return
    names = list(workload.inputs)
    if takes_outputs:
        names += workload.outputs or ()
    try:
        inspect.signature(function, follow_wrapped=False).bind(*names)
    except TypeError:
        hint = f"fix it, or set destination_passing_style to {str(not takes_outputs).lower()}"
        problem = f"{function.__name__} cannot take ({', '.join(names)}); {hint}"
        raise KilnError(problem, "bad-solution") from None


@cache
def load_project(built: BuiltProject, device: str) -> ModuleType:
    get = partial(kernels.get_kernel, built.key, version=built.version)
    kernel: ModuleType = get_on_backend(kernels, built.key, device, get)
    if kernel.__name__ != built.id:
        problem = f"get_kernel gave {kernel.__name__}, not {built.id}; let the other build end"
        raise KilnError(problem, "stale-build")
    return kernel


def refuse_debug_builds() -> None:
    """A solution or a dependency may load a kernel that this run did not build."""
    for loaded in kernels.get_loaded_kernels():
        folder = Path(loaded.module.__file__ or "").parent
        metadata = read_metadata(folder) or {}
        if "kiln" in metadata and metadata["kiln"].get("profile") == "debug":
            problem = f"{folder} is a debug build, which is not timed; build it without DEBUG"
            raise KilnError(problem, "debug-build")


def load_solution(solution: Solution, variant: Path) -> Callable[..., Any]:
    """Return the entry function, which takes and returns Torch's tensors."""
    is_tvm_ffi = solution.is_native and solution.binding == "tvm-ffi"
    if is_tvm_ffi:
        _prevent_addon_build()
    backend = (read_metadata(variant) or {})["backend"]["type"]
    kernel = kernels.get_local_kernel(variant.parent, backend=backend)
    symbol = solution.entry_symbol
    function: Callable[..., Any] | None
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
    return function


def _entry_module(solution: Solution, kernel: ModuleType, variant: Path) -> ModuleType:
    package = f"{kernel.__name__}.{PYTHON_SOURCES}"
    _allow_plain_imports(package, variant / PYTHON_SOURCES)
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


def _allow_plain_imports(package: str, folder: Path) -> None:
    """From now on, the modules of `package`, which lies in `folder`, find each other first.

    `sys.path` cannot do that: a file called kernels.py would be shadowed by the loader, one called
    random.py would shadow the real one everywhere, and a file imported both ways would run twice.
    """
    usual = builtins.__import__

    def holder_of(name: str, importer: str, beside: str) -> str | None:
        """The package with the solution's own module `name`: the importer's, or the top one."""
        for holder in (beside, package):
            path = folder.joinpath(*holder.removeprefix(package).split("."), name)
            is_there = path.with_name(f"{name}.py").is_file() or any(path.rglob("*.py"))
            # A file may be called after the library that it wraps.
            is_itself = f"{holder}.{name}" == importer != beside
            if is_there and not is_itself:
                return holder
        return None

    def own_first(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        scope, top = globals or {}, name.partition(".")[0]
        beside = str(scope.get("__package__"))
        is_ours = f"{beside}.".startswith(f"{package}.") and not level and top not in _NEVER_OWN
        holder = holder_of(top, scope["__name__"], beside) if is_ours else None
        if holder is None:
            return usual(name, globals, locals, fromlist, level)
        module = usual(f"{holder}.{name}", globals, locals, fromlist, 0)
        return module if fromlist else sys.modules[f"{holder}.{top}"]

    builtins.__import__ = own_first
