"""Values that standard normal inputs never have. Each function takes a tensor of its own."""

import math

import torch
from torch import Tensor

# Far enough to overflow `exp`, and to cancel all digits of a variance taken as E[x²] - E[x]².
_SHIFTS = {torch.float32: 1e4, torch.float64: 1e9}
_SHORT_SHIFT = 300


def large(tensor: Tensor) -> Tensor:
    return tensor * (1000 if tensor.dtype == torch.float64 else 100)


def small(tensor: Tensor) -> Tensor:
    return tensor * 1e-3


def zero(tensor: Tensor) -> Tensor:
    return tensor.zero_()


def raised(tensor: Tensor) -> Tensor:
    return tensor + _SHIFTS.get(tensor.dtype, _SHORT_SHIFT)


def lowered(tensor: Tensor) -> Tensor:
    return tensor - _SHIFTS.get(tensor.dtype, _SHORT_SHIFT)


def tied(tensor: Tensor) -> Tensor:
    """Whole numbers and halves, none outside the range that the tensor had."""
    if not tensor.numel():
        return tensor
    low, high = tensor.min(), tensor.max()
    # Few enough values that the largest of a row comes twice.
    halves = (tensor * 2).round().clamp(-3, 3) / 2 if low < 0 < high else (tensor * 2).round() / 2
    return torch.where((low <= halves) & (halves <= high), halves, tensor)


def with_special(tensor: Tensor, value: float) -> Tensor:
    """Put it first and last. -inf fills half of the first row, as a mask would."""
    flat = tensor.reshape(-1)
    count = tensor.shape[-1] // 2 if value == -math.inf and tensor.dim() else 1
    flat[:count] = value
    # In a lone row, the first would hide a fault at the last.
    if tensor.dim() > 1:
        flat[-1:] = value
    return flat.view(tensor.shape)


MAGNITUDES = (large, small, raised, lowered)
SPECIALS = {"-inf": -math.inf, "+inf": math.inf, "NaN": math.nan}
