"""In a worker: load what is tested, through the real `kernels`."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import kernels
from kernel_kiln.util import storage
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.variant.loader import get_on_backend
from kernel_kiln.verify import stages as verdicts
from kernel_kiln.verify.model import Workload
from kernel_kiln.verify.messages import BuiltProject, BuiltSolution
from kernel_kiln.verify.worker.references import declared
from kernel_kiln.verify.worker.load_solution import load_solution

_solutions: dict[Path, Callable[..., Any]] = {}


def function_of(
    built: BuiltProject | BuiltSolution, workload: Workload, device: str
) -> Callable[..., Any]:
    verdicts.enter(verdicts.LOADING)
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
        raise KilnError(
            f"the kernel has no function {definition.name}; rename the reference, or give it call="
        )
    return function


def _require_style(function: Callable[..., Any], workload: Workload, takes_outputs: bool) -> None:
    if not isinstance(function, FunctionType):
        return
    names = [*workload.inputs, *(workload.outputs or () if takes_outputs else ())]
    try:
        inspect.signature(function, follow_wrapped=False).bind(*names)
    except TypeError:
        raise KilnError(
            f"{function.__name__} cannot take ({', '.join(names)}); mend it, "
            f"or set destination_passing_style to {str(not takes_outputs).lower()}"
        ) from None


@cache
def load_project(built: BuiltProject, device: str) -> ModuleType:
    get = partial(kernels.get_kernel, built.key, version=built.version)
    kernel: ModuleType = get_on_backend(kernels, built.key, device, get)
    if kernel.__name__ != built.id:
        raise KilnError(
            f"get_kernel gave {kernel.__name__}, not {built.id}; let the other build end"
        )
    return kernel


def refuse_debug_builds() -> None:
    """A solution or a dependency may load a kernel that this run did not build."""
    for loaded in kernels.get_loaded_kernels():
        folder = Path(loaded.module.__file__ or "").parent
        if (storage.load(folder / "metadata.json") or {}).get("kiln", {}).get("profile") == "debug":
            raise KilnError(
                f"{folder} is a debug build, which is not timed; build it without DEBUG"
            )
