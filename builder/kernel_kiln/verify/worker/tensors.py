"""Draw or load a workload's tensors."""

from typing import Any

import torch
from torch import Tensor

from kernel_kiln.util import KilnError, storage
from kernel_kiln.verify.model import Input, Random, Scalar, Stored, Workload
from kernel_kiln.verify.user_process.outputs import require_spec

_PACKED = "float4_e2m1fn_x2"
# This mask limits both floats in a byte to the magnitudes 0, 0.5, 1 and 1.5.
_SMALL_PAIRS = 0b1011_1011


def make_inputs(workload: Workload, device: str, seed: int) -> dict[str, Any]:
    """Each has a seed of its own, so that selecting other workloads changes no values."""
    inputs = {}
    for name, given in workload.inputs.items():
        digest = storage.fingerprint([seed, workload.definition.name, workload.uuid, name])
        inputs[name] = _make(given, device, int(digest[:15], 16))
    return inputs


def load_stored(stored: Stored, device: str) -> Tensor:
    from safetensors import SafetensorError, safe_open

    if not stored.path.is_file():
        problem = f"{stored.path} is missing; fetch it, or name its root with --capture-root"
        raise KilnError(problem, "bad-workload")
    try:
        with safe_open(stored.path, "pt") as file:
            tensor: Tensor = file.get_tensor(stored.key).to(device, copy=True)
    except SafetensorError as error:
        problem = f"{stored.path} gives no {stored.key!r} ({error}); record it again"
        raise KilnError(problem, "bad-workload") from None
    if stored.spec:
        require_spec(tensor, stored.spec, f"{stored.key!r} of {stored.path}", "fix the axes")
    return tensor


def _make(given: Input, device: str, seed: int) -> Any:
    if isinstance(given, Scalar):
        return given.value.to(device) if isinstance(given.value, Tensor) else given.value
    tensor = load_stored(given, device) if isinstance(given, Stored) else _draw(given, device, seed)
    return tensor.item() if given.spec and given.spec.shape is None else tensor


def _draw(given: Random, device: str, seed: int) -> Tensor:
    dtype, shape = getattr(torch, given.spec.dtype), given.spec.shape or ()
    generator = torch.Generator(device).manual_seed(seed)
    options: dict[str, Any] = {"generator": generator, "device": device}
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
