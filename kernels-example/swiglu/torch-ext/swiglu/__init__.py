"""The gated activation of Llama-style feed-forward layers, in one pass over memory."""

import torch

from ._ops import add_op_namespace_prefix, ops

__all__ = ["swiglu"]


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    """Return `silu(gate) * up`, computed in float32. It has no backward."""
    return ops.swiglu(gate, up)


@torch.library.register_fake(add_op_namespace_prefix("swiglu"))
def _(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return gate.new_empty(gate.shape)
