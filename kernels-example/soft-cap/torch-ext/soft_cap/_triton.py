import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

_BLOCK = 1024


@triton.jit
def _kernel(out, x, cap, count, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    value = tl.load(x + index, mask=inside).to(tl.float32)
    tl.store(out + index, cap * libdevice.tanh(value / cap), mask=inside)


def soft_cap_triton(x: torch.Tensor, cap: float) -> torch.Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    with torch.cuda.device(x.device):
        _kernel[(triton.cdiv(x.numel(), _BLOCK),)](out, x, cap, x.numel(), BLOCK=_BLOCK)
    return out
