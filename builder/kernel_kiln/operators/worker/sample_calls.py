"""One call of an overload, on inputs of its own, held to PyTorch's."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.gradients import random_state
from kernel_kiln.operators.worker.samples import Sample, call, copied, tensors_of
from kernel_kiln.verify.worker.compare import compare
from kernel_kiln.verify.worker.guards import POISONS, Guards, is_altered, raw
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.worker.references import full_precision
from kernel_kiln.verify.report.rows import Correctness
from kernel_kiln.verify.worker.timing import synchronize
from kernel_kiln.verify.stages import Failure

# So many random elements do not all keep their values by luck.
_BEYOND_CHANCE = 64

Setting = Callable[[], AbstractContextManager[Any]]


class Call:
    def __init__(self, op: Any, sample: Sample, device: str, poison: int, setting: Setting) -> None:
        self._guards = Guards(device, poison)
        given = copied(sample, lambda on: self._guards if on == device else Guards(on, poison))
        for tensor in tensors_of({name: given[name] for name in schemas.destinations(op)}).values():
            raw(tensor).fill_(poison)
        self._originals, self.inputs = tensors_of(sample), tensors_of(given)
        self.declared = tensors_of({name: given.get(name) for name in schemas.written(op)})
        with self._guards.allocating(), setting():
            result = call(op, given)
        synchronize(device)
        self.returned = {} if schemas.returns_what_it_writes(op) else _named(result)

    def altered(self) -> set[str]:
        return {
            name for name, each in self.inputs.items() if is_altered(each, self._originals[name])
        }

    def values(self, written: set[str]) -> dict[str, Tensor]:
        return self.returned | {name: self.inputs[name] for name in sorted(written)}

    def bases(self, output: str) -> list[str]:
        """The inputs whose memory that output shares."""
        memory = self.returned[output].untyped_storage()._cdata
        return [
            name for name, each in self.inputs.items() if each.untyped_storage()._cdata == memory
        ]

    def require_in_bounds(self) -> None:
        for name, tensor in (self.inputs | self.returned).items():
            if breach := self._guards.breach(tensor):
                raise Failure("OUT_OF_BOUNDS", f"wrote {breach} of {name}")


class Expected:
    """What PyTorch makes of a sample. It raises if PyTorch refuses that."""

    def __init__(self, op: Any, sample: Sample, device: str, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        before = random_state()
        self._stock, again = (Call(op, sample, device, each, full_precision) for each in POISONS)
        is_random = random_state() != before
        # Some operators write to arguments that their schemas do not mark.
        self._written = self._stock.declared.keys() | self._stock.altered()
        self._values, others = self._stock.values(self._written), again.values(self._written)
        # Random or uninitialised, so that only their shapes and dtypes can be compared.
        self.undefined = {
            name for name in others if is_random or not _agree(others[name], self._values[name])
        }

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self._values.values())

    def judge(self, ours: Call) -> Correctness:
        ours.require_in_bounds()
        altered = ours.altered()
        if strays := sorted(altered - self._written):
            raise Failure("ALTERED_INPUT", f"wrote to the input {strays[0]}")
        found, wanted = self._defined(ours.values(self._written)), self._defined(self._values)
        unwritten = sorted(self._stock.altered() - altered)
        try:
            correctness = compare(found, wanted, self._tolerance)
        except Failure as failure:
            if unwritten:
                failure.outcome["message"] = f"did not write to {unwritten[0]}"
            raise
        for name in unwritten:
            if name in self.undefined and wanted[name].numel() >= _BEYOND_CHANCE:
                raise Failure("INCORRECT_NUMERICAL", f"did not write to {name}")
        for name, tensor in ours.returned.items():
            bases, stock_bases = ours.bases(name), self._stock.bases(name)
            if tensor.numel() and bases != stock_bases:
                raise Failure(
                    "INCORRECT_ALIASING",
                    f"{name} shares its memory with {', '.join(bases) or 'no input'}, "
                    f"and PyTorch's with {', '.join(stock_bases) or 'no input'}",
                )
        return correctness

    def _defined(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        blank = {name: torch.zeros_like(values[name]) for name in self.undefined & values.keys()}
        return values | blank


def _agree(one: Tensor, other: Tensor) -> bool:
    try:
        compare({"": one}, {"": other}, Tolerance())
    except Failure:
        return False
    return True


def _named(result: Any) -> dict[str, Tensor]:
    leaves = tree_leaves(result)
    names = ["output"] if len(leaves) == 1 else [f"output_{i}" for i in range(len(leaves))]
    return {
        name: _dense(each) for name, each in zip(names, leaves, strict=True) if each is not None
    }


def _dense(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        is_number = isinstance(value, int | float | complex)
        return torch.tensor(value if is_number else list(repr(value).encode()))
    return value.dequantize() if value.is_quantized else value.to_dense()
