"""Wrong and right kernels in Triton. Without a GPU, set TRITON_INTERPRET=1."""

import torch
import triton
import triton.language as tl

from kernel_kiln.workloads import random


@triton.jit
def _add(out, x, y, count, masks: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    mask = at < count if masks else at >= 0
    tl.store(out + at, tl.load(x + at, at < count) + tl.load(y + at, at < count), mask)


@triton.jit
def _softmax(out, x, stride, width, padding: tl.constexpr, block: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, block)
    values = tl.load(x + row * stride + at, at < width, other=padding)
    shifted = tl.exp(values - tl.max(values, 0))
    tl.store(out + row * width + at, shifted / tl.sum(shifted, 0), at < width)


def add(x, y, *, masks=True, whole_blocks=False):
    out = torch.empty(x.shape, device=x.device)
    blocks = x.numel() // 256 if whole_blocks else triton.cdiv(x.numel(), 256)
    if blocks:
        _add[(blocks,)](out, x, y, x.numel(), masks)
    return out


def softmax(x, padding=-float("inf"), largest_block=1 << 20):
    out = torch.empty(x.shape, device=x.device)
    if x.numel():
        block = min(triton.next_power_of_2(x.shape[1]), largest_block)
        _softmax[(len(x),)](out, x, x.stride(0), x.shape[1], padding, block)
    return out


def right_add(x, y):
    return add(x.contiguous(), y.contiguous())


def wrong_add_ignores_strides(x, y):
    return add(x.contiguous(), y)


def wrong_add_has_no_mask(x, y):
    return add(x.contiguous(), y.contiguous(), masks=False)


def wrong_add_rounds_the_grid_down(x, y):
    return add(x.contiguous(), y.contiguous(), whole_blocks=True)


def right_softmax(x):
    return softmax(x if x.stride(1) == 1 else x.contiguous())


def wrong_softmax_pads_with_zeros(x):
    return softmax(x.contiguous(), padding=0.0)


def wrong_softmax_caps_its_block(x):
    return softmax(x.contiguous(), largest_block=1024)


def wrong_softmax_knows_only_the_row_stride(x):
    return softmax(x)


_ADD = torch.add, [random(8, 128)] * 2, {}
_SOFTMAX = lambda x: x.softmax(-1), [random(8, 128)], {}
CASES = {
    name: (kernel, *(_ADD if "add" in name else _SOFTMAX))
    for name, kernel in dict(globals()).items()
    if name.startswith(("right_", "wrong_"))
}
