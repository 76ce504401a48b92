"""Softmax for the arrays of any library that speaks DLPack, such as PyTorch, NumPy or CuPy."""

from ._ops import ops

__all__ = ["softmax"]


def softmax(x, *, out):
    """Write the softmax over the last dimension of `x` to `out`. Both are contiguous float32."""
    ops.softmax(out, x)
    return out
