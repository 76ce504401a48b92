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


def compare(
    actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], tolerance: Tolerance
) -> Correctness:
    """Raise a VerificationError if a shape, a dtype or any element is wrong."""
    _compare_forms(actual, expected)
    total = Correctness(max_absolute_error=0, max_relative_error=0, elements=0, wrong=0)
    worst_excess = -math.inf
    for name, wanted in expected.items():
        shape = (*wanted.shape, 2) if wanted.is_complex() else wanted.shape
        found, wanted = _flat(actual[name].to(wanted.device)), _flat(wanted)
        atol, rtol = _limits(wanted, tolerance)
        total["elements"] += len(wanted)
        for start in range(0, len(wanted), _CHUNK):
            ours, theirs = found[start : start + _CHUNK], wanted[start : start + _CHUNK]
            error, size = _errors(ours, theirs)
            excess = error - (atol + rtol * size)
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
                    "allowed": atol + rtol * float(size[at]),
                }
    if total["wrong"]:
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


def tolerance_note(expected: Mapping[str, Tensor], tolerance: Tolerance) -> str | None:
    """Say so if a given atol is larger than all of an output."""
    for name, tensor in expected.items():
        if tolerance.atol and tensor.dtype in _RTOL and tensor.numel():
            chunks = _flat(tensor).split(_CHUNK)
            largest = max(float(chunk.double().abs().nan_to_num(0).max()) for chunk in chunks)
            if 0 < largest <= tolerance.atol:
                return f"atol={tolerance.atol:g} exceeds all of {name}, so zeros would pass too"
    return None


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


def _limits(expected: Tensor, given: Tolerance) -> tuple[float, float]:
    """No fixed atol suits both a softmax and a large product, so it follows the typical value."""
    if expected.dtype not in _RTOL:
        return given.atol or 0, 0
    rtol = _RTOL[expected.dtype] if given.rtol is None else given.rtol
    if given.atol is not None:
        return given.atol, rtol
    # An odd stride is never zero, and does not keep to a few columns.
    sizes = expected[:: len(expected) // _SAMPLE | 1].double().abs()
    # The dtype's extreme values serve as masks, and say nothing about the other values.
    limits = torch.finfo(expected.dtype)
    sizes = sizes[(sizes > 0) & (sizes < limits.max)]
    smallest = limits.smallest_normal * limits.eps if rtol else 0
    return max(rtol * _typical(sizes), smallest), rtol


def _typical(sizes: Tensor) -> float:
    """The median. A mask such as -1e4 may be most of an output, so is left out of it."""
    median = float(sizes.median()) if len(sizes) else 0
    rest = sizes[(sizes - median).abs() > 0.05 * median]
    if median >= _SMALLEST_MASK and 0 < len(rest) < len(sizes) * 2 / 3:
        return min(median, float(rest.median()))
    return median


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
