"""What a project writes in `benchmarks/references.py`."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernel_kiln.util import KilnError
from kernel_kiln.verify import TRIAL_KINDS
from kernel_kiln.verify.model import Input, Random, Scalar, TensorSpec, Tolerance
from kernel_kiln.verify.user_process.user_code import run_source

_Function = Callable[..., Any]
_PLAIN = (type(None), bool, int, float, complex, str, torch.dtype)


@dataclass(frozen=True)
class Reference:
    """A function that `@reference` declared, with its workloads."""

    function: _Function
    call: _Function | None
    tolerance: Tolerance
    opcheck: bool
    workloads: dict[str, dict[str, Input]] = field(default_factory=dict)
    skip: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.function.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def workload(self, *inputs: Any, name: str | None = None) -> None:
        """Add a call. Each input is `random(...)`, a tensor, or a plain value."""
        for each in inputs:
            if not (isinstance(each, Random | torch.Tensor) or _is_plain(each)):
                problem = f"a workload of {self.name} has an uncopyable {type(each).__name__}"
                hint = "pass its tensors and numbers singly, and join them in call="
                raise KilnError(f"{problem}; {hint}", "bad-workload")
        given = [each if isinstance(each, Random) else Scalar(each) for each in inputs]
        name = name or "-".join(dict.fromkeys(_describe(given))) or "plain"
        if name in self.workloads:
            problem = f"{self.name} has two workloads called {name}; give one a name="
            raise KilnError(problem, "bad-workload")
        self.workloads[name] = dict(zip(self.parameters(len(given)), given, strict=True))

    def parameters(self, count: int) -> list[str]:
        """The names of the first `count` arguments."""
        try:
            bound = inspect.signature(self.function).bind(*range(count)).arguments
        except TypeError as error:
            problem = f"a workload does not fit {self.name}: {error}"
            raise KilnError(problem, "bad-workload") from None
        names = []
        for name, value in bound.items():
            names += [f"{name}_{i}" for i in value] if isinstance(value, tuple) else [name]
        return names


def reference(
    *,
    call: _Function | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    opcheck: bool = True,
    skip: str | Sequence[str] = (),
) -> Callable[[_Function], Reference]:
    """Declare a function to be the reference of the kernel's function of the same name.

    `call(kernel, *inputs)` calls the kernel in some other way. `skip` names kinds of trial.
    """
    for name, value in (("atol", atol), ("rtol", rtol)):
        if value is not None and not (isinstance(value, int | float) and 0 <= value < float("inf")):
            raise KilnError(f"{name} is {value!r}; give a number, 0 or more", "bad-workload")
    skipped = tuple(skip) if isinstance(skip, list | tuple | set) else (skip,)
    if any(kind not in TRIAL_KINDS for kind in skipped):
        raise KilnError(f"skip is {skip!r}; give some of {', '.join(TRIAL_KINDS)}", "bad-workload")
    kinds = tuple(map(str, skipped))
    return lambda function: Reference(function, call, Tolerance(atol, rtol), opcheck, skip=kinds)


def random(*shape: int, dtype: Any = "float32", between: tuple[float, float] | None = None) -> Any:
    """Stand for a seeded tensor: standard normal, or uniform `between` two bounds."""
    if not all(isinstance(size, int) and size >= 0 for size in shape):
        raise KilnError(f"random takes sizes, as in random(8, 512), not {shape}", "bad-workload")
    found = getattr(torch, str(dtype).removeprefix("torch."), None)
    if not isinstance(found, torch.dtype):
        raise KilnError(f"dtype is {dtype!r}; give one such as torch.bfloat16", "bad-workload")
    if between is not None and not (len(between) == 2 and between[0] < between[1]):
        raise KilnError(f"between is {between!r}; give (low, high)", "bad-workload")
    return Random(TensorSpec(shape, str(found).removeprefix("torch.")), between)


def declarations(path: Path) -> dict[str, Reference]:
    found = vars(load_file(path)).values()
    return {each.name: each for each in found if isinstance(each, Reference)}


@cache
def load_file(path: Path) -> ModuleType:
    """It may import the files beside it."""
    sys.path.append(str(path.parent))
    # Tensors that it draws itself are the same in each worker.
    torch.manual_seed(0)
    return run_source(path.read_bytes(), str(path))


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) in (list, tuple, torch.Size):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN


def _describe(inputs: list[Random | Scalar]) -> list[str]:
    shapes, dtypes, values = [], [], []
    for given in inputs:
        tensor = given.spec if isinstance(given, Random) else given.value
        if hasattr(tensor, "shape"):
            shapes.append("x".join(map(str, tensor.shape or ())) or "0d")
            dtypes.append(str(tensor.dtype).removeprefix("torch."))
        else:
            values.append(str(tensor))
    return [*shapes, *dtypes, *values]
