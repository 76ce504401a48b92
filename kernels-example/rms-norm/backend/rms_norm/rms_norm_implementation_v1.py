import math

import torch

from kernels import get_kernel

kernel = get_kernel("kiln-examples/rms-norm", version=1)


def rms_norm_kernel_impl(input, normalized_shape, weight=None, eps=None):
    """aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, float? eps)"""
    width = math.prod(normalized_shape)
    rows = input.flatten(-len(normalized_shape))
    weight = input.new_ones(width) if weight is None else weight.reshape(width)
    # For 16-bit inputs too, PyTorch's default is that of the type that it computes in.
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return kernel.rms_norm(rows, weight, eps).view(input.shape)
