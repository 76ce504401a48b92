"""Triton kernels that differ only for more than 2^31 elements. They need a GPU with 40 GB."""

import torch
import triton
import triton.language as tl

from kernel_kiln.workloads import random


@triton.jit
def _silu(out, x, count, index_type: tl.constexpr):
    at = tl.program_id(0).to(index_type) * 1024 + tl.arange(0, 1024)
    mask = (at >= 0) & (at < count)
    values = tl.load(x + at, mask)
    tl.store(out + at, values * tl.sigmoid(values.to(tl.float32)).to(values.dtype), mask)


def silu(x, index_type):
    # With zeros, only a comparison shows the elements that were missed.
    out = torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    if x.numel():
        _silu[(triton.cdiv(x.numel(), 1024),)](out, x.contiguous(), x.numel(), index_type)
    return out


def right_silu(x):
    return silu(x, tl.int64)


def wrong_silu_counts_in_32_bits(x):
    return silu(x, tl.int32)


_SILU = torch.nn.functional.silu, [random(8, 128, dtype=torch.bfloat16)], {}
CASES = {kernel.__name__: (kernel, *_SILU) for kernel in (right_silu, wrong_silu_counts_in_32_bits)}
