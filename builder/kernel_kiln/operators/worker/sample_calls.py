"""Call an overload on guarded copies of a sample, and compare what it did with PyTorch."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.gradients import random_state
from kernel_kiln.operators.worker.samples import Sample, call, copied
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import Correctness, VerificationError
from kernel_kiln.verify.user_process.outputs import output_names
from kernel_kiln.verify.worker.guards import POISONS, Guards, is_altered, raw
from kernel_kiln.verify.worker.inputs import Inputs, tensors_of
from kernel_kiln.verify.worker.references import full_precision
from kernel_kiln.verify.worker.slack import Expectation, Outputs, agree
from kernel_kiln.verify.worker.timing import synchronize
from kernel_kiln.verify.worker.trials.plan import Around, plainly

# This many random elements cannot all keep their values by chance.
_BEYOND_CHANCE = 64

Context = Callable[[], AbstractContextManager[Any]]


class SampleCall:
    def __init__(
        self,
        op: Any,
        sample: Sample,
        device: str,
        poison: int,
        context: Context,
        around: Around = plainly,
    ) -> None:
        self._guards = Guards(device, poison)
        given = copied(sample, lambda on: self._guards if on == device else Guards(on, poison))
        for tensor in tensors_of({name: given[name] for name in schemas.destinations(op)}).values():
            raw(tensor).fill_(poison)
        self._originals, self.inputs = tensors_of(sample), tensors_of(given)
        self.declared = tensors_of({name: given.get(name) for name in schemas.written(op)})
        with around(self.inputs.values()), self._guards.allocating(), context():
            result = call(op, given)
        synchronize(device)
        self.returned = {} if schemas.returns_what_it_writes(op) else _named(result)

    @cached_property
    def altered(self) -> set[str]:
        return {name for name, t in self.inputs.items() if is_altered(t, self._originals[name])}

    def values(self, written: set[str]) -> dict[str, Tensor]:
        return self.returned | {name: self.inputs[name] for name in sorted(written)}

    def bases(self, output: str) -> list[str]:
        """The inputs whose memory that output shares."""
        memory = self.returned[output].untyped_storage()._cdata
        return [name for name, t in self.inputs.items() if t.untyped_storage()._cdata == memory]

    def require_in_bounds(self) -> None:
        for name, tensor in (self.inputs | self.returned).items():
            if overrun := self._guards.overrun(tensor):
                raise VerificationError("OUT_OF_BOUNDS", f"wrote {overrun} of {name}")


class StockResult:
    """What PyTorch's own kernel does with a sample. Making one raises if PyTorch refuses it."""

    def __init__(
        self,
        op: Any,
        sample: Sample,
        device: str,
        tolerance: Tolerance,
        *,
        is_defined: bool = False,
    ) -> None:
        self._tolerance = tolerance
        before = random_state()
        self._stock = again = SampleCall(op, sample, device, POISONS[0], full_precision)
        if not is_defined:
            again = SampleCall(op, sample, device, POISONS[1], full_precision)
        is_random = random_state() != before
        # Some operators write to arguments that their schemas do not mark.
        self._written = self._stock.declared.keys() | self._stock.altered
        self._values, others = self._stock.values(self._written), again.values(self._written)
        # Random or uninitialised, so that only their shapes and dtypes can be compared.
        varying = {n for n in others if not (is_defined or agree(others[n], self._values[n]))}
        self.undefined = set(others) if is_random else varying

        def rerun(inputs: Inputs) -> Outputs:
            result, tensors = call(op, inputs), tensors_of(inputs)
            returned = {} if schemas.returns_what_it_writes(op) else _named(result)
            return self._defined(returned | {name: tensors[name] for name in self._written})

        self.expected = Expectation(sample, self._defined(self._values), rerun)

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self._values.values())

    def outputs_of(self, ours: SampleCall) -> Outputs:
        """Raise if it wrote where it may not."""
        ours.require_in_bounds()
        if strays := sorted(ours.altered - self._written):
            raise VerificationError("ALTERED_INPUT", f"wrote to the input {strays[0]}")
        return self._defined(ours.values(self._written))

    def check(self, ours: SampleCall) -> Correctness:
        found, wanted = self.outputs_of(ours), self.expected.outputs
        unwritten = sorted(self._stock.altered - ours.altered)
        try:
            correctness = self.expected.judge(found, self._tolerance)
        except VerificationError as error:
            if unwritten:
                error.result["message"] = f"did not write to {unwritten[0]}"
            raise
        for name in unwritten:
            if name in self.undefined and wanted[name].numel() >= _BEYOND_CHANCE:
                raise VerificationError("INCORRECT_NUMERICAL", f"did not write to {name}")
        for name, tensor in ours.returned.items():
            bases, stock_bases = ours.bases(name), self._stock.bases(name)
            if tensor.numel() and bases != stock_bases:
                here, there = (", ".join(each) or "no input" for each in (bases, stock_bases))
                problem = f"{name} shares its memory with {here}, and PyTorch's with {there}"
                raise VerificationError("INCORRECT_ALIASING", problem)
        return correctness

    def _defined(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        blank = {name: torch.zeros_like(values[name]) for name in self.undefined & values.keys()}
        return values | blank


def _named(result: Any) -> dict[str, Tensor]:
    leaves = tree_leaves(result)
    named = zip(output_names(len(leaves)), leaves, strict=True)
    return {name: _dense(each) for name, each in named if each is not None}


def _dense(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        is_number = isinstance(value, int | float | complex)
        return torch.tensor(value if is_number else list(repr(value).encode()))
    return value.dequantize() if value.is_quantized else value.to_dense()
