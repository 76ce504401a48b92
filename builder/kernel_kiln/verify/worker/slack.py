"""How far a right kernel may be from the reference, judging by the reference's own errors."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernel_kiln.verify import stages
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import Correctness, VerificationError
from kernel_kiln.verify.worker.compare import compare, default_rtol, typical_size
from kernel_kiln.verify.worker.device_asserts import raising_for_asserts
from kernel_kiln.verify.worker.inputs import Inputs, changed, has_full_floats, tensors_of
from kernel_kiln.verify.worker.precision import InFloat64, OtherTies, Rounding, widened
from kernel_kiln.verify.worker.references import full_precision

Outputs = Mapping[str, Tensor]
# An element may be off by so many times its own error, plus so many times its row's mean error.
_OWN, _OF_ROW = 2, 4
_SHORTEST_ROW = 16
# An element that is more than so many times the typical one counts for less in its row.
_OUTLIER = 16


class Expectation:
    """What the reference gave for some inputs. `reference` runs it again, on copies."""

    def __init__(
        self, inputs: Inputs, outputs: Outputs, reference: Callable[[Inputs], Outputs] | None
    ) -> None:
        self.inputs, self.outputs, self._reference = inputs, outputs, reference
        # What `judge` has had to allow, beyond the tolerance.
        self.slack_used: Outputs | None = None

    def judge(self, actual: Outputs, tolerance: Tolerance) -> Correctness:
        """The reference's own error is measured only if the default tolerance is not met."""
        try:
            return compare(actual, self.outputs, tolerance, self.slack_used)
        except VerificationError as error:
            found = error.result.get("correctness")
            if not found or tolerance != Tolerance() or self.slack_used is not None:
                raise
        with stages.visiting(stages.REFERENCE):
            self.slack_used = self.slack()
        return compare(actual, self.outputs, tolerance, self.slack_used)

    def rerun(
        self,
        change: Callable[[str, Tensor], Tensor] = lambda _, tensor: tensor,
        mode: AbstractContextManager[Any] | None = None,
    ) -> Outputs | None:
        """None if the reference does not run in that way."""
        if self._reference is None:
            return None
        try:
            inputs = changed(self.inputs, lambda name, tensor: change(name, tensor.clone()))
            on_gpu = any(tensor.is_cuda for tensor in tensors_of(inputs).values())
            with full_precision(), raising_for_asserts(on_gpu), mode or nullcontext():
                outputs = self._reference(inputs)
        except Exception:
            return None
        shapes = [{n: each.shape for n, each in one.items()} for one in (outputs, self.outputs)]
        return outputs if shapes[0] == shapes[1] else None

    @cached_property
    def exact(self) -> Outputs | None:
        return self.rerun(lambda _, tensor: widened(tensor), InFloat64())

    def slack(self, nudge: float = 0) -> dict[str, Tensor]:
        """For each element. With `nudge`, each input may be off by that share of itself too."""
        slack = {}
        others = list(self._other_roundings(nudge)) if self.exact else []
        for name, expected in self.outputs.items():
            if self.exact and expected.numel() and not expected.is_complex():
                results = [each[name] for each in (self.outputs, *others)]
                slack[name] = _spread(self.exact[name], results, expected, by_row=not nudge)
        for name in self.tie_dependent():
            slack[name] = torch.full_like(self.outputs[name], math.inf, dtype=torch.float64)
        return slack

    def _other_roundings(self, nudge: float) -> Iterator[Outputs]:
        dtypes = {tensor.dtype for tensor in tensors_of(self.inputs).values()}
        short = next((each for each in (torch.bfloat16, torch.float16) if each in dtypes), None)
        if short and (outputs := self.rerun(mode=Rounding(short))):
            yield outputs
        for share in (nudge, -nudge) if nudge else ():
            if outputs := self.rerun(_nudging(share), InFloat64()):
                yield outputs

    def tie_dependent(self) -> list[str]:
        """The outputs that hang on which of two equal values `topk` or the like takes."""
        plain, other = self.rerun(), self.rerun(mode=OtherTies())
        if not (plain and other):
            return []
        return [
            name
            for name in plain
            if agree(plain[name], self.outputs[name]) and not agree(plain[name], other[name])
        ]


def nudge_for(inputs: Inputs, tolerance: Tolerance) -> float:
    return loosest_rtol(inputs, tolerance) / 8


def loosest_rtol(inputs: Inputs, tolerance: Tolerance) -> float:
    dtypes = [t.dtype for t in tensors_of(inputs).values() if has_full_floats(t)]
    return max([*map(default_rtol, dtypes), tolerance.rtol or 0])


def agree(one: Tensor, other: Tensor) -> bool:
    try:
        compare({"": one}, {"": other}, Tolerance())
    except VerificationError:
        return False
    return True


def _nudging(share: float) -> Callable[[str, Tensor], Tensor]:
    generator = torch.Generator().manual_seed(0)

    def nudge(_: str, tensor: Tensor) -> Tensor:
        if not has_full_floats(tensor):
            return tensor
        # No two factors are alike, so that equal values come apart.
        drawn = torch.rand(tensor.shape, generator=generator, dtype=torch.float64) - 0.5
        return tensor.double() * (1 + share * (drawn + drawn.sign() / 2).to(tensor.device))

    return nudge


def _spread(exact: Tensor, results: list[Tensor], expected: Tensor, *, by_row: bool) -> Tensor:
    exact = exact.double()
    error = torch.zeros_like(exact)
    for result in results:
        error = torch.maximum(error, (result.double() - exact).abs().nan_to_num(0, 0))
    if not has_full_floats(expected):
        return error
    # A mask such as `finfo(x.dtype).min` is another number in float64.
    error[exact.abs() > torch.finfo(expected.dtype).max] = 0
    weights = (_OUTLIER * typical_size(expected) / exact.abs()).nan_to_num(1).clamp(max=1)
    squares = (error * weights).square()
    has_rows = squares.dim() and squares.shape[-1] >= _SHORTEST_ROW
    mean = squares.mean(-1, keepdim=True) if has_rows else squares.mean()
    if not by_row:
        # One row's errors may be small by chance.
        mean = mean.maximum(squares.mean())
    return _OWN * error + _OF_ROW * mean.sqrt()
