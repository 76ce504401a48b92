import torch

from ._ops import add_op_namespace_prefix, ops

__all__ = ["relu"]


def relu(x: torch.Tensor) -> torch.Tensor:
    """Return max(x, 0) of a float32 tensor."""
    return ops.relu(x)


# Tells torch.compile what the op returns.
@torch.library.register_fake(add_op_namespace_prefix("relu"))
def _(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape)
