import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

_BLOCK = 8192
_WARPS = 32


@triton.jit
def _kernel(out, x, cap, inverse, count, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    value = tl.load(x + index, mask=inside).to(tl.float32) * inverse
    if x.dtype.element_ty == tl.bfloat16:
        # One instruction in place of about twenty. It is good to 11 bits, and bfloat16 keeps 8.
        tanh = tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [value], tl.float32, is_pure=True, pack=1
        )
    else:
        tanh = libdevice.tanh(value)
    tl.store(out + index, cap * tanh, mask=inside)


def soft_cap_triton(x: torch.Tensor, cap: float) -> torch.Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    grid = (triton.cdiv(x.numel(), _BLOCK),)
    with torch.cuda.device(x.device):
        _kernel[grid](out, x, cap, 1 / cap, x.numel(), BLOCK=_BLOCK, num_warps=_WARPS)
    return out
