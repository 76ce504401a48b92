"""Soft capping of logits: Triton on a GPU, PyTorch elsewhere. Nothing is compiled to build it."""

import torch

from ._ops import add_op_namespace_prefix, get_backend

__all__ = ["soft_cap"]


# The prefix lets two builds of this kernel live in one process.
@torch.library.custom_op(add_op_namespace_prefix("soft_cap"), mutates_args=())
def _soft_cap(x: torch.Tensor, cap: float) -> torch.Tensor:
    return (cap * torch.tanh(x.contiguous().float() / cap)).to(x.dtype)


@_soft_cap.register_fake
def _(x: torch.Tensor, cap: float) -> torch.Tensor:
    return x.new_empty(x.shape)


if get_backend() == "cuda":
    from ._triton import soft_cap_triton

    _soft_cap.register_kernel("cuda", soft_cap_triton)


def soft_cap(x: torch.Tensor, cap: float) -> torch.Tensor:
    """Return `cap * tanh(x / cap)`, computed in float32. It has no backward."""
    if not cap > 0:
        raise ValueError(f"cap must be positive, not {cap}")
    return _soft_cap(x, float(cap))
