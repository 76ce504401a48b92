"""RMS normalisation, with a backward pass, usable under `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from ._ops import add_op_namespace_prefix, ops

__all__ = ["rms_norm"]

# kPartials in rms_norm.h.
_PARTIALS = 64


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """Return `x / sqrt(mean(x², last dimension) + eps) * weight`, computed in float32."""
    rows = x.reshape(x.shape[:-1].numel(), x.shape[-1]).contiguous()
    out, _ = ops.forward(rows, weight.contiguous(), eps)
    return out.view(x.shape)


@torch.library.register_fake(add_op_namespace_prefix("forward"))
def _(x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), x.new_empty(x.shape[0], dtype=torch.float32)


@torch.library.register_fake(add_op_namespace_prefix("backward"))
def _(grad_out: Tensor, x: Tensor, weight: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), x.new_empty(_PARTIALS, x.shape[1], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, float], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:2], output[1])


def _backward(ctx: Any, grad_out: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None]:
    x, weight, scale = ctx.saved_tensors
    grad_x, partials = ops.backward(grad_out.contiguous(), x, weight, scale)
    return grad_x, partials.sum(0).to(weight.dtype), None


torch.library.register_autograd(add_op_namespace_prefix("forward"), _backward, setup_context=_save)
