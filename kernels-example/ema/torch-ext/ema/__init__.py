"""An exponential moving average, bound with pybind11: a kernel for development builds only."""

import torch

from ._ops import ops

__all__ = ["ema"]


def ema(x: torch.Tensor, decay: float = 0.9) -> torch.Tensor:
    """Return `y[t] = decay * y[t - 1] + (1 - decay) * x[t]`, from `y[0] = x[0]`. No backward."""
    return ops.ema(x, decay=decay)
