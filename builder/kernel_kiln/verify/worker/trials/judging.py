"""Judge a trial only where the reference defines the answer."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from kernel_kiln.verify import stages
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import VerificationError
from kernel_kiln.verify.worker.compare import compare, default_rtol, limits_of, typical_size
from kernel_kiln.verify.worker.inputs import has_full_floats
from kernel_kiln.verify.worker.slack import Expectation, Outputs, agree, loosest_rtol, nudge_for
from kernel_kiln.verify.worker.trials.plan import Trial

# Finite values to put in place of a special one, to see which outputs depend on it.
_STAND_INS = (-7.0, 0.3, 9.0)
# Gradients get so many times the slack: any of several tied inputs may take the whole of one.
_FOR_GRADIENTS = 4
# The huge trial has a 64th of its elements past 2^31, and an index that overflows spoils them all.
_HUGE_MATCHED_RATIO = 1 - 1 / 256
_HUGE_RTOL_FACTOR, _HUGE_LEAST_RTOL = 8, 1e-3


def judge(
    trial: Trial, actual: Outputs, expected: Expectation, usual: Outputs, given: Tolerance
) -> None:
    """`usual` are the outputs for ordinary inputs, whose errors a trial may always have."""
    tolerance = Tolerance(rtol=given.rtol, matched_ratio=given.matched_ratio)
    slack: dict[str, Tensor | float] = {}
    for name in usual.keys() & expected.outputs.keys():
        growth = typical_size(expected.outputs[name]) / (typical_size(usual[name]) or math.inf)
        atol = limits_of(usual[name], given)[0]
        slack[name] = atol * max(1, growth) if given.atol else atol
    try:
        compare(actual, expected.outputs, tolerance, slack)
    except VerificationError as error:
        if "correctness" not in error.result:
            raise
    else:
        return
    if trial.kind == "huge":
        _judge_roughly(actual, expected, given, slack)
        return
    with stages.visiting(stages.REFERENCE):
        if trial.kind == "layouts" and _depends_on_layout(expected):
            return
        is_backward = trial.kind == "gradients"
        nudge = 0 if trial.is_exact else nudge_for(expected.inputs, given)
        for name, more in expected.slack(nudge).items():
            slack[name] = more * (_FOR_GRADIENTS if is_backward else 1) + slack.get(name, 0)
        # A backward pass often works from the rounded output, and sums in its precision.
        for name, output in expected.outputs.items() if is_backward else ():
            largest = float(output.abs().nan_to_num(0, 0).max()) if output.numel() else 0
            slack[name] = _FOR_GRADIENTS * default_rtol(output.dtype) * largest + slack.get(name, 0)
        for name, is_undefined in _undefined(trial, expected).items():
            slack[name] = torch.where(is_undefined, math.inf, slack.get(name, 0.0))
    compare(actual, expected.outputs, tolerance, slack)


def _judge_roughly(
    actual: Outputs, expected: Expectation, given: Tolerance, slack: dict[str, Tensor | float]
) -> None:
    """Measuring the reference's own error, in float64, would take hundreds of gigabytes."""
    rtol = max(_HUGE_RTOL_FACTOR * loosest_rtol(expected.inputs, given), _HUGE_LEAST_RTOL)
    tolerance = Tolerance(rtol=rtol, matched_ratio=min(given.matched_ratio, _HUGE_MATCHED_RATIO))
    with stages.visiting(stages.REFERENCE):
        is_tied = dict.fromkeys(expected.tie_dependent(), math.inf)
    compare(actual, expected.outputs, tolerance, slack | is_tied)


def _depends_on_layout(expected: Expectation) -> bool:
    """Some of PyTorch's inner operators trust their callers to make tensors contiguous."""
    plain = expected.rerun(lambda _, tensor: tensor.contiguous())
    return plain is not None and not all(agree(plain[n], expected.outputs[n]) for n in plain)


def _undefined(trial: Trial, expected: Expectation) -> Mapping[str, Tensor]:
    masks = {}
    others = [expected.rerun(_replacing(value)) for value in _STAND_INS if trial.special]
    for name, output in expected.outputs.items():
        mask = torch.zeros_like(output, dtype=torch.bool)
        if output.is_complex():
            continue
        if has_full_floats(output) and trial.special is None:
            # The reference overflowed, or the function is not defined there.
            mask = ~output.isfinite()
            if expected.exact:
                mask |= expected.exact[name].isnan()
        elif has_full_floats(output) and trial.special is not None and math.isinf(trial.special):
            mask = _after_inf_minus_inf(output)
        if has_full_floats(output) and others and all(others):
            # A masked NaN spreads or not, by whether the mask is added, multiplied or selected.
            first, *rest = (each[name] for each in others if each)
            is_same = [(each == first) | (each.isnan() & first.isnan()) for each in rest]
            mask |= torch.stack(is_same).all(0)
        masks[name] = mask
    return masks


def _after_inf_minus_inf(output: Tensor) -> Tensor:
    """How far along a row the NaN spreads depends on the formula."""
    mask = is_nan = output.isnan()
    for dim in range(output.dim()):
        mask = mask | is_nan.any(dim, keepdim=True)
    # PyTorch's attention puts zeros in place of such a row.
    return mask | (output == 0).all(-1, keepdim=True) if output.dim() > 1 else mask


def _replacing(value: float) -> Callable[[str, Tensor], Tensor]:
    return lambda _, t: t.nan_to_num(value, value, value) if has_full_floats(t) else t
