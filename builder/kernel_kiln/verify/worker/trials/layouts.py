"""The same values, laid out in memory as the views of real programs are."""

from collections.abc import Callable

import torch
from torch import Tensor


def transposed(tensor: Tensor) -> Tensor:
    return tensor.mT.contiguous().mT if tensor.dim() > 1 else tensor


def permuted(tensor: Tensor) -> Tensor:
    """As `[batch, heads, tokens, size]` is, when it is a view of `[batch, tokens, heads, size]`."""
    return tensor.transpose(-2, -3).contiguous().transpose(-2, -3) if tensor.dim() > 2 else tensor


def sliced(tensor: Tensor) -> Tensor:
    """As `x[..., ::2]`."""
    return _within(tensor, 2 * tensor.shape[-1], slice(None, None, 2)) if tensor.dim() else tensor


def offset(tensor: Tensor) -> Tensor:
    """As the second half of `x.chunk(2, -1)`: its rows are contiguous, with gaps between them."""
    if tensor.dim() < 2:
        return tensor
    return _within(tensor, 2 * tensor.shape[-1], slice(tensor.shape[-1], None))


def expanded(tensor: Tensor) -> Tensor:
    """Only here do values change: all rows are the first. Repeated indices could be invalid."""
    return tensor[:1].expand_as(tensor) if tensor.dim() and tensor.is_floating_point() else tensor


def misaligned(tensor: Tensor) -> Tensor:
    """Contiguous, and one element past an aligned address."""
    flat = tensor.reshape(-1)
    return _within(flat, len(flat) + 1, slice(1, None)).view(tensor.shape)


def _within(tensor: Tensor, width: int, part: slice) -> Tensor:
    whole = torch.zeros(*tensor.shape[:-1], width, dtype=tensor.dtype, device=tensor.device)
    return whole[..., part].copy_(tensor)


LAYOUTS: tuple[Callable[[Tensor], Tensor], ...] = (
    transposed,
    permuted,
    sliced,
    offset,
    expanded,
    misaligned,
)
