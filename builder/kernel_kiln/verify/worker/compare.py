"""Compare every element of every output."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from kernel_kiln.util import KilnError
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import Correctness, Status, VerificationError
from kernel_kiln.verify.user_process.outputs import dtype_name

# Two units in the last place for short types. Long ones allow for another order of summation.
_RTOL = {
    torch.float64: 1e-10,
    torch.float32: 5e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
    torch.float8_e4m3fn: 0.125,
    torch.float8_e4m3fnuz: 0.125,
    torch.float8_e5m2: 0.25,
    torch.float8_e5m2fnuz: 0.25,
}
_CHUNK = 1 << 24
_SAMPLE = 1 << 16
_SMALLEST_MASK = 50
# Masks are at least so many times as large as the other values.
_MASK_GAP = 10

# What each element of an output may be off by, beyond the tolerance.
Slack = Mapping[str, Tensor | float]


def compare(
    actual: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    tolerance: Tolerance,
    slack: Slack | None = None,
) -> Correctness:
    """Raise a VerificationError if a shape, a dtype or too many elements are wrong."""
    _compare_forms(actual, expected)
    total = Correctness(max_absolute_error=0, max_relative_error=0, elements=0, wrong=0)
    worst_excess, has_failed = -math.inf, False
    for name, wanted in expected.items():
        shape = (*wanted.shape, 2) if wanted.is_complex() else wanted.shape
        found, wanted = _flat(actual[name].to(wanted.device)), _flat(wanted)
        atol, rtol = limits_of(wanted, tolerance)
        more = _per_element((slack or {}).get(name, 0), wanted)
        total["elements"] += len(wanted)
        wrong_before = total["wrong"]
        for start in range(0, len(wanted), _CHUNK):
            ours, theirs = found[start : start + _CHUNK], wanted[start : start + _CHUNK]
            error, size = _errors(ours, theirs)
            allowed = _allowed(atol, rtol * size, tolerance) + more[start : start + _CHUNK]
            # Both are infinite where the reference does not define the answer.
            excess = (error - allowed).nan_to_num(-math.inf, math.inf)
            relative = error / (size + 1e-8)
            total["max_absolute_error"] = max(total["max_absolute_error"], float(error.max()))
            total["max_relative_error"] = max(total["max_relative_error"], float(relative.max()))
            wrong, at = int((excess > 0).sum()), excess.argmax()
            total["wrong"] += wrong
            if wrong and float(excess[at]) > worst_excess:
                worst_excess = float(excess[at])
                total["worst"] = {
                    "output": name,
                    "index": list(map(int, torch.unravel_index(start + at.cpu(), shape))),
                    "actual": ours[at].item(),
                    "expected": theirs[at].item(),
                    "allowed": float(allowed[at]),
                }
        has_failed |= total["wrong"] - wrong_before > (1 - tolerance.matched_ratio) * len(wanted)
    if has_failed or worst_excess == math.inf:
        failure = VerificationError("INCORRECT_NUMERICAL", _describe(total))
        failure.result["correctness"] = total
        raise failure
    return total


def require_comparable(expected: Mapping[str, Tensor]) -> None:
    if not expected:
        raise KilnError("nothing was returned or written to compare", "bad-workload")
    for name, tensor in expected.items():
        if tensor.element_size() > 1 and tensor.numel() and bool(tensor.isnan().all()):
            raise KilnError(f"the expected {name} is all NaN; use other inputs", "bad-workload")


def require_conclusive(
    expected: Mapping[str, Tensor], tolerance: Tolerance, slack: Slack | None = None
) -> None:
    """Refuse a check that an output of zeros, or of any one value, would have passed."""
    for name, tensor in expected.items():
        flat = _flat(tensor)
        sample = _sample(flat).double()
        sample = sample[sample.isfinite()]
        if not len(sample):
            continue
        more = _per_element((slack or {}).get(name, 0), flat)
        middles = float(sample.median()), float(sample.min() + sample.max()) / 2
        for value in (0, *middles):
            if _would_pass(value, flat, tolerance, more):
                what = f"{value:.3g} everywhere" if value else "zeros"
                fix = "tighten it, or use inputs whose results differ more"
                problem = f"{what} would pass for {name} too, under this tolerance; {fix}"
                raise VerificationError("INCONCLUSIVE", problem)


def _would_pass(value: float, expected: Tensor, tolerance: Tolerance, more: Tensor) -> bool:
    """False if the value is exactly right, as for an output of one element."""
    atol, rtol = limits_of(expected, tolerance)
    wrong, is_exact = 0, True
    for part, slack in zip(expected.split(_SAMPLE), more.split(_SAMPLE), strict=True):
        wanted = part.double()
        error, size = _errors(torch.full_like(wanted, value), wanted)
        is_exact = is_exact and not error.any()
        # An output that is allowed to be anything says nothing about the tolerance.
        wrong += int(
            ((error > _allowed(atol, rtol * size, tolerance) + slack) | slack.isinf()).sum()
        )
        if wrong > (1 - tolerance.matched_ratio) * len(expected):
            return False
    return not is_exact


def _allowed(atol: float, relative: Tensor, tolerance: Tolerance) -> Tensor:
    """Trace's own tool takes the larger of the two. Kiln follows it for a matched ratio."""
    return relative.clamp(min=atol) if tolerance.matched_ratio < 1 else relative + atol


def _per_element(slack: Tensor | float, flat: Tensor) -> Tensor:
    values = torch.as_tensor(slack, dtype=torch.float64, device=flat.device).reshape(-1)
    # The two parts of a complex number share theirs.
    return values.repeat_interleave(2) if 1 < len(values) < len(flat) else values.expand(len(flat))


def _compare_forms(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    def require_same(status: Status, what: str, found: object, wanted: object) -> None:
        if found != wanted:
            raise VerificationError(status, f"{what} {found}, not {wanted}")

    require_same("INCORRECT_SHAPE", "the outputs are", sorted(actual), sorted(expected))
    for name, wanted in expected.items():
        found = actual[name]
        require_same("INCORRECT_SHAPE", f"{name} has shape", list(found.shape), list(wanted.shape))
        require_same("INCORRECT_DTYPE", f"{name} is", dtype_name(found), dtype_name(wanted))
        # A returned Python number became a tensor on the CPU.
        if found.dim():
            require_same("INCORRECT_DTYPE", f"{name} is on", found.device, wanted.device)


def _flat(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    # A poisoned bool is neither 0 nor 1, and packed floats cannot be converted.
    if tensor.element_size() == 1 and tensor.dtype not in (*_RTOL, torch.int8):
        tensor = tensor.view(torch.uint8)
    return tensor.reshape(-1)


def limits_of(expected: Tensor, given: Tolerance) -> tuple[float, float]:
    """No fixed atol suits both a softmax and a large product, so it follows the typical value."""
    if expected.dtype not in _RTOL:
        return given.atol or 0, 0
    rtol = _RTOL[expected.dtype] if given.rtol is None else given.rtol
    if given.atol is not None:
        return given.atol, rtol
    limits = torch.finfo(expected.dtype)
    smallest = limits.smallest_normal * limits.eps if rtol else 0
    return max(rtol * typical_size(expected), smallest), rtol


def default_rtol(dtype: torch.dtype) -> float:
    return _RTOL.get(dtype, 0)


def typical_size(tensor: Tensor) -> float:
    """The median magnitude. Masks such as -1e4 may be most of an output, so are left out of it."""
    flat = _flat(tensor)
    if flat.dtype not in _RTOL:
        return 0
    sizes = _sample(flat).double().abs()
    # The dtype's extreme values serve as masks too.
    sizes = sizes[(sizes > 0) & (sizes < torch.finfo(flat.dtype).max)]
    median = float(sizes.median()) if len(sizes) else 0
    if median < _SMALLEST_MASK:
        return median
    sizes = sizes.sort().values
    is_gap = (sizes[1:] >= _SMALLEST_MASK) & (sizes[1:] > _MASK_GAP * sizes[:-1])
    gaps = is_gap.nonzero()
    # A lone small value among large ones is chance.
    gaps = gaps[gaps >= 2]
    return min(median, float(sizes[: int(gaps[0]) + 1].median())) if len(gaps) else median


def _sample(flat: Tensor) -> Tensor:
    # An odd stride is never zero, and does not keep to a few columns.
    return flat[:: len(flat) // _SAMPLE | 1]


def _errors(actual: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """A NaN or an infinity has no error where it is expected, and an infinite one elsewhere."""
    ours, theirs = actual.double(), expected.double()
    error = (ours - theirs).abs().nan_to_num(math.inf, math.inf)
    if expected.is_floating_point():
        error[(ours == theirs) | (ours.isnan() & theirs.isnan())] = 0
    else:
        # Large integers that differ can round to one double.
        error = torch.maximum(error, (actual != expected).double())
    return error, theirs.abs().nan_to_num(0, 0)


def _describe(total: Correctness) -> str:
    worst = total["worst"]
    hint = " (poison is NaN, so it may be unwritten)" if math.isnan(worst["actual"]) else ""
    return (
        f"{total['wrong']:,} of {total['elements']:,} elements are wrong; the worst is "
        f"{worst['output']}{worst['index']} = {worst['actual']:.8g}{hint}, "
        f"not {worst['expected']:.8g} ± {worst['allowed']:.2g}"
    )
