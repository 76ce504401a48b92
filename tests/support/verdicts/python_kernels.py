"""Wrong and right kernels in PyTorch. Each `@case` gives a kernel's reference and its inputs."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from kernel_kiln.workloads import random

CASES = {}
BF16, FP16 = torch.bfloat16, torch.float16


def case(reference, *inputs, **options):
    def add(kernel):
        CASES[kernel.__name__] = (kernel, reference, inputs, options)
        return kernel

    return add


def flat(x):
    """What `data_ptr()` and an index give."""
    room = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    return x.as_strided((x.numel(),), (1,)).view(x.shape) if 0 < x.numel() <= room else x


def function(forward, backward):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Function.apply


def softmax(x):
    return x.float().softmax(-1).to(x.dtype)


def row_sum(x):
    return x.float().sum(-1).to(x.dtype)


def matmul(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def layer_norm(x):
    return F.layer_norm(x.float(), x.shape[-1:]).to(x.dtype)


def rms_norm(x, w):
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)
    return (x.float() * scale * w.float()).to(x.dtype)


def attention(q, k, v):
    scores = q.float() @ k.float().mT / 8
    scores = scores + torch.full_like(scores, -math.inf).triu(1)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def rotary(x):
    half = x.shape[-1] // 2
    angles = torch.arange(x.shape[-2])[:, None] * 1e4 ** (-torch.arange(half) / half)
    angles, (a, b) = angles.to(x.device), x.float().chunk(2, -1)
    parts = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
    return torch.cat(parts, -1).to(x.dtype)


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True).clamp_min(1e-6) / 127
    return (x / scale).round().to(torch.int8)


def two_masks(x):
    out = x + torch.full_like(x, -1e4).triu(1)
    out[:, 40:] -= 1e4
    return out


def add_in_place(x, y):
    x += y


X, ROW = random(8, 96), random(96)
QKV = [random(1, 2, 256, 64, dtype=BF16)] * 3
INDICES = random(40, dtype=torch.int64, between=(0, 8))


# Layouts


@case(torch.relu, X)
def wrong_ignores_strides(x):
    return flat(x).relu()


@case(torch.add, X, X)
def wrong_ignores_the_second_inputs_strides(x, y):
    return x + flat(y)


@case(matmul, random(8, 24), random(24, 40))
def wrong_transposed_weight(a, b):
    return a @ flat(b)


@case(row_sum, X)
def wrong_takes_the_width_for_the_row_stride(x):
    return (flat(x) if x.stride(-1) == 1 else x).sum(-1)


@case(rms_norm, X, ROW)
def wrong_assumes_a_dense_weight(x, w):
    return rms_norm(x, flat(w))


@case(torch.neg, X)
def wrong_rounds_the_address_down(x):
    x = x.contiguous()
    return -x.as_strided(x.shape, x.stride(), x.storage_offset() // 4 * 4)


@case(torch.neg, X)
def wrong_divides_by_a_stride(x):
    return -x * (x.stride(0) // x.stride(0))


@case(lambda x: x * 2, random(2, 3, 10, 16))
def wrong_checks_only_the_inner_strides(x):
    return (
        (flat(x) if x.stride(-1) == 1 and x.stride(0) == x[0].numel() else x) * 2
        if len(x)
        else x * 2
    )


@case(add_in_place, X, X)
def wrong_writes_to_a_contiguous_copy(x, y):
    x.contiguous().add_(y)


@case(torch.relu, X)
def right_makes_it_contiguous(x):
    return flat(x.contiguous()).relu()


@case(torch.relu, X)
def right_refuses_views(x):
    if not x.is_contiguous() or x.data_ptr() % 16:
        raise ValueError("x must be contiguous and aligned")
    return flat(x).relu()


@case(add_in_place, X, X)
def right_in_place(x, y):
    x.add_(y)


@case(lambda x: x.mT, X)
def right_view(x):
    return x.transpose(0, 1)


# Sizes


@case(torch.exp, X)
def wrong_one_block(x):
    out = x.new_zeros(x.shape)
    out.view(-1)[:1024] = x.reshape(-1)[:1024].exp()
    return out


@case(row_sum, X)
def wrong_one_block_a_row(x):
    return x[:, :1024].sum(-1)


@case(row_sum, X)
def wrong_4096_a_row(x):
    return x[:, :4096].sum(-1)


@case(torch.tanh, X)
def wrong_drops_the_ragged_tail(x):
    out, whole = x.new_empty(x.shape), x.numel() // 4 * 4
    out.view(-1)[:whole] = x.reshape(-1)[:whole].tanh()
    return out


@case(softmax, random(8, 128))
def wrong_pads_with_zeros(x):
    return F.pad(x, (0, -x.shape[1] % 32)).softmax(-1)[:, : x.shape[1]]


@case(lambda x: x.mean(-1), random(8, 128))
def wrong_divides_by_the_padded_width(x):
    return x.sum(-1) / max(32, -(-x.shape[1] // 32) * 32)


@case(torch.sin, X)
def wrong_grid_is_capped(x):
    out = x.new_zeros(x.shape)
    out.view(-1)[:65535] = x.reshape(-1)[:65535].sin()
    return out


@case(lambda x: x.cumsum(-1), X)
def wrong_scan_has_no_carry(x):
    return torch.cat([part.cumsum(-1) for part in x.split(256, -1)], -1)


@case(torch.abs, X)
def wrong_divides_by_an_empty_size(x):
    return x.abs().view(x.numel() // x.shape[-1], x.shape[-1]) if x.is_contiguous() else x.abs()


@case(row_sum, X)
def wrong_leaves_an_empty_sum_unwritten(x):
    return x.sum(-1) if x.numel() else x.new_empty(len(x))


@case(matmul, random(8, 32), random(32, 40))
def wrong_drops_the_last_tile(a, b):
    whole = len(b) // 16 * 16
    return a[:, :whole] @ b[:whole]


@case(lambda x: x.amax(0), X)
def wrong_byte_counter(x):
    return x[: len(x) % 256 or 1].amax(0)


@case(lambda x: x.mT.contiguous(), random(32, 32))
def wrong_mixes_up_rows_and_columns(x):
    return x.reshape(x.mT.shape).mT.reshape(x.mT.shape).clone()


@case(row_sum, random(8, 128))
def right_refuses_ragged_rows(x):
    assert x.shape[1] % 64 == 0, "the width must be a multiple of 64"
    return x.reshape(len(x), x.shape[1] // 64, 64).sum(-1).sum(-1)


@case(lambda x: x.sum(-1) / 96, X)
def right_beside_a_reference_with_a_fixed_size(x):
    return x.mean(-1)


@case(lambda x, at: x[at], X, INDICES)
def right_gather(x, at):
    return x.index_select(0, at)


@case(lambda x: x.cumsum(-1), X)
def right_scan_in_blocks(x):
    parts, carry = [], 0
    for part in x.split(256, -1):
        parts.append(part.cumsum(-1) + carry)
        carry = parts[-1][:, -1:]
    return torch.cat(parts, -1)


@case(
    lambda x, ends: torch.stack([p.sum(0) for p in x.tensor_split(ends[:-1].cpu())]),
    X,
    torch.tensor([3, 8]),
)
def right_segments(x, ends):
    return torch.stack([x[a:b].sum(0) for a, b in zip([0, *ends], ends, strict=False)])


# Values


@case(softmax, X)
def wrong_softmax_overflows(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


@case(lambda x: x.amax(-1), X)
def wrong_maximum_starts_at_zero(x):
    return x.amax(-1).clamp_min(0)


@case(F.softplus, X)
def wrong_softplus_overflows(x):
    return x.exp().log1p()


@case(torch.tanh, X)
def wrong_tanh_overflows(x):
    return ((2 * x).exp() - 1) / ((2 * x).exp() + 1)


@case(layer_norm, X)
def wrong_variance_cancels(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5)


@case(rms_norm, X, ROW)
def wrong_has_no_epsilon(x, w):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True)) * w


@case(rms_norm, random(8, 96, dtype=FP16), random(96, dtype=FP16))
def wrong_squares_in_half(x, w):
    return (x * torch.rsqrt((x * x).float().mean(-1, keepdim=True) + 1e-6) * w).half()


@case(torch.relu, X)
def wrong_loses_nan(x):
    return torch.fmax(x, x.new_zeros(()))


@case(torch.relu, X)
def wrong_multiplies_infinity_by_zero(x):
    return x * (x > 0)


@case(softmax, X)
def wrong_online_softmax_of_a_masked_block(x):
    blocks = x.split(32, -1)
    tops = torch.stack([block.amax(-1) for block in blocks], -1)
    sums = torch.stack([(b - b.amax(-1, keepdim=True)).exp().sum(-1) for b in blocks], -1)
    top = tops.amax(-1, keepdim=True)
    return (x - top).exp() / (sums * (tops - top).exp()).sum(-1, keepdim=True)


@case(torch.round, X)
def wrong_rounds_halves_up(x):
    return (x + 0.5).floor()


@case(lambda x: x.argmax(-1), X)
def wrong_takes_the_last_of_a_tie(x):
    return x.shape[-1] - 1 - x.flip(-1).argmax(-1)


@case(lambda x: x.topk(2).values, X)
def wrong_top_two_skips_a_tie(x):
    first = x.amax(-1, keepdim=True)
    return torch.cat([first, x.masked_fill(x == first, -math.inf).amax(-1, keepdim=True)], -1)


@case(torch.sign, X)
def wrong_sign_of_zero(x):
    return torch.where(x >= 0, 1.0, -1.0)


@case(torch.ge, X, X)
def wrong_strict_comparison(x, y):
    return x > y


@case(torch.floor, X)
def wrong_floors_through_a_byte(x):
    return x.floor().to(torch.int64).to(torch.int8).float()


@case(softmax, X)
def right_softmax(x):
    shifted = (x - x.amax(-1, keepdim=True)).exp()
    return shifted / shifted.sum(-1, keepdim=True)


@case(softmax, random(8, 96, dtype=BF16))
def right_softmax_in_base_two(x):
    shifted = torch.exp2((x.float() - x.float().amax(-1, keepdim=True)) * math.log2(math.e))
    return (shifted * (1 / shifted.sum(-1, keepdim=True))).to(x.dtype)


@case(torch.tanh, X)
def right_tanh_by_sigmoid(x):
    return 2 * torch.sigmoid(2 * x) - 1


@case(F.gelu, X)
def right_gelu(x):
    return 0.5 * x * (1 + torch.erf(x * 0.7071067811865476))


@case(F.silu, random(8, 96, dtype=FP16))
def right_silu(x):
    return (x.float() / (1 + (-x.float()).exp())).half()


@case(layer_norm, X)
def right_two_pass_variance(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()


@case(lambda x: x.logsumexp(-1), X)
def right_logsumexp(x):
    top = x.amax(-1, keepdim=True).nan_to_num(math.nan, 0, 0)
    return (x - top).exp().sum(-1).log() + top[:, 0]


@case(lambda x: x - x.logsumexp(-1, keepdim=True), X)
def right_log_softmax_spreads_nan_further(x):
    return x.log_softmax(-1)


@case(
    lambda p, y: F.binary_cross_entropy(p.abs() / 8, y, reduction="none"),
    X,
    random(8, 96, between=(0, 1)),
)
def right_where_the_reference_asserts_a_range(p, y):
    p = p.abs() / 8
    return -y * p.log().clamp(min=-100) - (1 - y) * (-p).log1p().clamp(min=-100)


@case(lambda x: torch.arange(9.0, device=x.device).square()[x.abs().long()], X)
def right_where_the_reference_asserts_an_index(x):
    return x.abs().floor().square()


@case(lambda x: tuple(x.topk(3)), X)
def right_top_k_with_other_ties(x):
    values, indices = x.sort(descending=True, stable=True)
    return values[:, :3], indices[:, :3]


@case(quantise, X)
def right_quantises_by_a_reciprocal(x):
    return (x * (127 / x.abs().amax(-1, keepdim=True).clamp_min(1e-6))).round().to(torch.int8)


@case(torch.log, random(8, 96, between=(0.5, 9)))
def right_within_its_domain(x):
    return x.abs().log2() * math.log(2)


@case(torch.bitwise_xor, *[random(8, 96, dtype=torch.int32)] * 2)
def right_integers(x, y):
    return (x | y) - (x & y)


@case(lambda x, at: F.cross_entropy(x.mT, at, reduction="none"), random(8, 40), INDICES)
def right_cross_entropy(x, at):
    return -x.log_softmax(0).gather(0, at[None])[0]


# Memory

_BUFFERS = {}


@case(lambda x: x * 2, X)
def wrong_reuses_its_output(x):
    return torch.mul(x, 2, out=_BUFFERS.setdefault(x.shape, x.new_zeros(x.shape)))


@case(torch.clone, X)
def wrong_returns_its_input(x):
    return x


@case(torch.relu, X)
def wrong_works_in_place(x):
    return x.relu_()


@case(row_sum, X)
def wrong_adds_to_an_unset_output(x):
    return x.new_empty(len(x)).add_(x.sum(-1))


@case(torch.clone, X)
def right_copy(x):
    return torch.empty_like(x).copy_(x)


@case(lambda x: x.zero_(), X)
def right_constant(x):
    return x.fill_(0)


# Gradients


@case(torch.square, X)
def wrong_gradient_lacks_a_factor(x):
    return function(torch.square, lambda grad, x: grad * x)(x)


@case(torch.sin, X)
def wrong_gradient_ignores_the_incoming_one(x):
    return function(torch.sin, lambda grad, x: x.cos())(x)


@case(torch.mul, X, X)
def wrong_gradients_are_swapped(x, y):
    return function(torch.mul, lambda grad, x, y: (grad * x, grad * y))(x, y)


@case(torch.mul, X, ROW)
def wrong_gradient_is_missing(x, w):
    return function(torch.mul, lambda grad, x, w: (grad * w, None))(x, w)


@case(torch.sin, X)
def wrong_gradient_ignores_strides(x):
    return function(torch.sin, lambda grad, x: flat(grad) * x.cos())(x)


@case(rms_norm, X, ROW)
def wrong_gradient_takes_the_scale_for_constant(x, w):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6).detach() * w


@case(torch.mul, X, ROW)
def wrong_gradient_sums_one_block(x, w):
    return function(torch.mul, lambda grad, x, w: (grad * w, (grad * x)[:256].sum(0)))(x, w)


@case(torch.mul, X, ROW)
def right_gradients(x, w):
    return function(torch.mul, lambda grad, x, w: (grad * w, (grad * x).sum(0)))(x, w)


@case(softmax, random(8, 96, dtype=BF16))
def right_gradient_from_a_rounded_output(x):
    def backward(grad, x):
        y = softmax(x).float()
        return (y * (grad - (grad * y).sum(-1, keepdim=True))).to(x.dtype)

    return function(softmax, backward)(x)


@case(lambda x: x.amax(-1), random(64, 256, dtype=BF16))
def right_gradient_goes_to_one_of_a_tie(x):
    return x.max(-1).values


@case(torch.sin, X)
def right_has_no_backward(x):
    return x.detach().sin()


# Tolerances


@case(two_masks, random(64, 64, dtype=BF16))
def wrong_keeps_only_the_masks(x):
    return two_masks(torch.zeros_like(x))


@case(lambda x: x * 2, X, rtol=1)
def wrong_zeros_under_a_loose_rtol(x):
    return torch.zeros_like(x)


@case(softmax, random(4, 4096), atol=1e-2)
def wrong_constant_under_a_loose_atol(x):
    return torch.full_like(x, 1 / x.shape[-1])


@case(torch.relu, random(8, 96, between=(-2, -1)))
def wrong_zeros_for_a_workload_of_zeros(x):
    return torch.zeros_like(x)


@case(row_sum, random(4, 16384, dtype=BF16))
def wrong_long_sum_drops_a_term(x):
    return row_sum(x[:, :-1])


@case(matmul, random(16, 4096, dtype=BF16), random(4096, 24, dtype=BF16))
def wrong_product_drops_a_term(a, b):
    return matmul(a[:, 1:], b[1:])


@case(row_sum, random(16, 2048, dtype=BF16))
def wrong_accumulates_in_16_bits(x):
    total = x.new_zeros(len(x))
    for part in x.split(16, -1):
        total += part.sum(-1)
    return total


@case(attention, *QKV)
def wrong_attention_misses_the_first_key(q, k, v):
    allowed = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()
    allowed[128:, :1] = False
    return F.scaled_dot_product_attention(q, k, v, allowed)


@case(rotary, random(600, 64, dtype=BF16))
def wrong_positions_in_16_bits(x):
    out = rotary(x)
    out[257::2] = rotary(x.roll(-1, 0))[256:-1:2]
    return out


@case(matmul, random(8, 24), random(24, 40))
def wrong_product_in_half(a, b):
    return a.half().float() @ b.half().float()


@case(attention, *QKV)
def right_attention_bfloat16(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@case(attention, *[random(1, 2, 256, 64, dtype=FP16)] * 3)
def right_attention_float16(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@case(attention, *[random(1, 2, 32, 64)] * 3)
def right_attention_float32(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@case(partial(F.scaled_dot_product_attention, scale=0.2), *[random(1, 2, 32, 64, dtype=FP16)] * 3)
def right_attention_against_pytorchs(q, k, v):
    return ((q.float() @ k.float().mT * 0.2).softmax(-1) @ v.float()).half()


@case(lambda x, w: F.silu(F.conv1d(x, w)), random(2, 16, 40), random(24, 16, 3))
def right_calls_pytorchs_convolution(x, w):
    y = F.conv1d(x, w)
    return y * y.sigmoid()


@case(matmul, random(16, 4096, dtype=BF16), random(4096, 24, dtype=BF16))
def right_product_bfloat16(a, b):
    return a @ b


@case(matmul, random(16, 1024, dtype=FP16), random(1024, 24, dtype=FP16))
def right_product_split_in_two(a, b):
    half = len(b) // 2
    return (a[:, :half].float() @ b[:half].float() + a[:, half:].float() @ b[half:].float()).half()


@case(row_sum, random(4, 16384, dtype=BF16))
def right_long_sum(x):
    return x.flip(-1).sum(-1)


@case(torch.sum, random(50_000))
def right_sum_in_another_order(x):
    return x.flip(0).double().sum().float()


@case(rms_norm, random(8, 96, dtype=BF16), random(96, dtype=BF16))
def right_rounds_before_the_weight(x, w):
    return rms_norm(x, torch.ones_like(w)) * w


@case(rotary, random(600, 64, dtype=BF16))
def right_rotary(x):
    return rotary(x.double()).to(x.dtype)


@case(two_masks, random(64, 64, dtype=BF16))
def right_masks(x):
    return two_masks(x.float()).to(x.dtype)


@case(F.gelu, X, atol=2e-3, rtol=2e-3)
def right_approximation_within_its_tolerance(x):
    return F.gelu(x, approximate="tanh")
