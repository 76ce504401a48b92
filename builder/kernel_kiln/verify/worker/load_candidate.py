"""Load a built candidate, through the real `kernels`."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import kernels
from kernel_kiln.util import KilnError
from kernel_kiln.variant.loader import get_on_backend
from kernel_kiln.variant.metadata import read_metadata
from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import Built, BuiltProject, BuiltSolution
from kernel_kiln.verify.model import Workload
from kernel_kiln.verify.worker.load_solution import load_solution
from kernel_kiln.verify.worker.references import declared

_solutions: dict[Path, Callable[..., Any]] = {}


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
