"""Make the inputs of a workload, and name the outputs of a call."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from kernel_kiln.util import storage
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.model import Input, Random, Scalar, Spec, Stored, Workload
from kernel_kiln.verify.stages import Failure

_PACKED = "float4_e2m1fn_x2"
# The magnitudes that each half of a byte has under these bits: 0, 0.5, 1 and 1.5.
_SMALL_PAIRS = 0b1011_1011


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def make_inputs(workload: Workload, device: str, seed: int) -> dict[str, Any]:
    """Each has a seed of its own, so that selecting other workloads changes no values."""
    named = (seed, workload.definition.name, workload.uuid)
    return {
        name: _make(given, device, int(storage.fingerprint([*named, name])[:15], 16))
        for name, given in workload.inputs.items()
    }


def load_stored(stored: Stored, device: str) -> Tensor:
    from safetensors import SafetensorError, safe_open

    if not stored.path.is_file():
        raise KilnError(f"{stored.path} is missing; fetch it, or name its root with --capture-root")
    try:
        with safe_open(stored.path, "pt") as file:
            tensor: Tensor = file.get_tensor(stored.key).to(device, copy=True)
    except SafetensorError as error:
        raise KilnError(
            f"{stored.path} gives no {stored.key!r} ({error}); record it again"
        ) from None
    if stored.spec and (fault := misfit(tensor, stored.spec)):
        raise KilnError(f"{stored.key!r} of {stored.path} {fault}; mend the workload's axes")
    return tensor


def misfit(tensor: Tensor, spec: Spec) -> str | None:
    found, wanted = (dtype_name(tensor), list(tensor.shape)), (spec.dtype, list(spec.shape or ()))
    return (
        None
        if found == wanted
        else "is {} {}, and the definition has {} {}".format(*found, *wanted)
    )


def name_outputs(
    result: Any, specs: Mapping[str, Spec] | None, inputs: Collection[str] = ()
) -> dict[str, Tensor]:
    """Without `specs` they are `output`; or `output_0`, `output_1` and so on; or a dict's keys."""
    if isinstance(result, Mapping):
        named = {str(name): value for name, value in result.items()}
        if specs is not None and named.keys() != specs.keys():
            raise Failure("INCORRECT_SHAPE", f"returned {list(named)}, not {list(specs)}")
    else:
        values = [] if result is None else result if isinstance(result, tuple | list) else [result]
        names = ["output"] if len(values) == 1 else [f"output_{i}" for i in range(len(values))]
        if specs is not None and len(values) != len(specs):
            raise Failure("INCORRECT_SHAPE", f"returned {len(values)} outputs, not {len(specs)}")
        named = dict(zip(specs or names, values, strict=True))
    outputs = {}
    for name, value in named.items():
        if isinstance(value, int | float):
            dtype = getattr(torch, specs[name].dtype) if specs else None
            given, value = value, torch.tensor(value, dtype=dtype)
            if not value.is_floating_point() and value.item() != given:
                raise Failure("INCORRECT_DTYPE", f"{name} is {given}, not {dtype_name(value)}")
        if isinstance(value, Tensor):
            # An input that is written to is compared under its own name.
            outputs[f"returned_{name}" if name in inputs else name] = value
        elif value is not None or specs:
            raise Failure("INCORRECT_DTYPE", f"{name} is a {type(value).__name__}, not a tensor")
    return outputs


def _make(given: Input, device: str, seed: int) -> Any:
    if isinstance(given, Scalar):
        return given.value.to(device) if isinstance(given.value, Tensor) else given.value
    tensor = load_stored(given, device) if isinstance(given, Stored) else _draw(given, device, seed)
    return tensor.item() if given.spec and given.spec.shape is None else tensor


def _draw(given: Random, device: str, seed: int) -> Tensor:
    dtype, shape = getattr(torch, given.spec.dtype), given.spec.shape or ()
    options: dict[str, Any] = {
        "generator": torch.Generator(device).manual_seed(seed),
        "device": device,
    }
    if given.spec.dtype == _PACKED:
        return (torch.randint(256, shape, dtype=torch.uint8, **options) & _SMALL_PAIRS).view(dtype)
    if not (dtype.is_floating_point or dtype.is_complex):
        low, high = given.bounds or _integer_bounds(dtype)
        return torch.randint(int(low), int(high), shape, **options).to(dtype)
    options["dtype"] = dtype if dtype.itemsize > 4 else torch.float32
    if given.bounds:
        low, high = given.bounds
        return torch.rand(shape, **options).mul_(high - low).add_(low).to(dtype)
    values = torch.randn(shape, **options)
    return (values.clamp_(-2, 2) if dtype.itemsize == 1 else values).to(dtype)


def _integer_bounds(dtype: torch.dtype) -> tuple[int, int]:
    if dtype == torch.bool:
        return 0, 2
    return max(torch.iinfo(dtype).min, -1024), min(torch.iinfo(dtype).max + 1, 1024)
