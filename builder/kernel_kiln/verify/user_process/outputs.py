"""Name the outputs of a call, and check tensors against their definition."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from kernel_kiln.util import KilnError
from kernel_kiln.verify.model import TensorSpec
from kernel_kiln.verify.report.rows import VerificationError


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def require_spec(tensor: Tensor, spec: TensorSpec, name: str, hint: str) -> None:
    found = f"{dtype_name(tensor)} {list(tensor.shape)}"
    wanted = f"{spec.dtype} {list(spec.shape or ())}"
    if found != wanted:
        problem = f"{name} is {found}, and the definition has {wanted}; {hint}"
        raise KilnError(problem, "bad-workload")


def output_names(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]


def name_outputs(
    result: Any, specs: Mapping[str, TensorSpec] | None, inputs: Collection[str] = ()
) -> dict[str, Tensor]:
    """Without `specs` they are `output`; or `output_0`, `output_1` and so on; or a dict's keys."""
    if isinstance(result, Mapping):
        named = {str(name): value for name, value in result.items()}
        if specs is not None and named.keys() != specs.keys():
            raise VerificationError("INCORRECT_SHAPE", f"returned {list(named)}, not {list(specs)}")
    else:
        values = result
        if not isinstance(result, tuple | list):
            values = [] if result is None else [result]
        if specs is not None and len(values) != len(specs):
            problem = f"returned {len(values)} outputs, not {len(specs)}"
            raise VerificationError("INCORRECT_SHAPE", problem)
        named = dict(zip(specs or output_names(len(values)), values, strict=True))
    outputs = {}
    for name, value in named.items():
        if isinstance(value, int | float):
            dtype = getattr(torch, specs[name].dtype) if specs else None
            given, value = value, torch.tensor(value, dtype=dtype)
            if not value.is_floating_point() and value.item() != given:
                problem = f"{name} is {given}, not {dtype_name(value)}"
                raise VerificationError("INCORRECT_DTYPE", problem)
        if isinstance(value, Tensor):
            # An input that is written to is compared under its own name.
            outputs[f"returned_{name}" if name in inputs else name] = value
        elif value is not None or specs:
            problem = f"{name} is a {type(value).__name__}, not a tensor"
            raise VerificationError("INCORRECT_DTYPE", problem)
    return outputs
