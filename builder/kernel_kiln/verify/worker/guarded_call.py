"""Call a function on guarded copies of its inputs, and check all that it did."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernel_kiln.verify.messages import CheckOptions
from kernel_kiln.verify.model import Workload
from kernel_kiln.verify.report.rows import Correctness, VerificationError
from kernel_kiln.verify.user_process.outputs import name_outputs
from kernel_kiln.verify.worker.compare import compare
from kernel_kiln.verify.worker.guards import POISONS, Guards, is_altered, raw
from kernel_kiln.verify.worker.timing import Record, synchronize


class CaseData(NamedTuple):
    workload: Workload
    options: CheckOptions
    # Functions get copies of these, and never the tensors themselves.
    inputs: Mapping[str, Any]
    # Under an input's name, what that input must hold after the call.
    expected: Mapping[str, Tensor]


class GuardedCall:
    """A function with its own copies of a case's inputs, which may be called many times."""

    def __init__(
        self,
        data: CaseData,
        function: Callable[..., Any],
        *,
        takes_outputs: bool = False,
        poison: int = POISONS[0],
    ) -> None:
        self._data, self._function, options = data, function, data.options
        self._guards = guards = Guards(options.device, poison, margins=not options.sanitize)
        self.inputs = {name: guards.copy(value) for name, value in data.inputs.items()}
        self._destinations = {}
        if takes_outputs:
            for name, spec in (data.workload.outputs or {}).items():
                self._destinations[name] = guards.new(spec.shape or (), getattr(torch, spec.dtype))

    def call(self) -> Any:
        return self._function(*self.inputs.values(), *self._destinations.values())

    def outputs(self, result: Any) -> dict[str, Tensor]:
        return self._destinations or name_outputs(result, self._data.workload.outputs, self.inputs)

    def altered(self) -> dict[str, Tensor]:
        originals = self._data.inputs
        return {n: tensor for n, tensor in self._tensors() if is_altered(tensor, originals[n])}

    def check(self) -> Correctness:
        with self._guards.allocating():
            result = self.call()
        return self._check_result(result)

    def refill(self, data: CaseData) -> None:
        """Put other values into the same tensors."""
        self._data = data
        for name, tensor in self._tensors():
            raw(tensor).copy_(raw(data.inputs[name]))
        for tensor in self._destinations.values():
            raw(tensor).fill_(POISONS[0])

    def check_replay(self, record: Record) -> None:
        """A graph misses work on another stream, which runs only while it is recorded. So record
        it with other inputs, and require the right outputs from a replay."""
        for _, tensor in self._tensors():
            if tensor.is_floating_point():
                raw(tensor).zero_()
        result, replay = record(self.call)
        for output in self.outputs(result).values():
            raw(output).fill_(POISONS[0])
        for name, tensor in self._tensors():
            raw(tensor).copy_(raw(self._data.inputs[name]))
        replay()
        if self._data.expected:
            try:
                self._check_result(result)
            except VerificationError as error:
                raise RuntimeError(f"the graph lacks some of the work: {error}") from None

    def _tensors(self) -> list[tuple[str, Tensor]]:
        return [(name, value) for name, value in self.inputs.items() if isinstance(value, Tensor)]

    def _check_result(self, result: Any) -> Correctness:
        data = self._data
        synchronize(data.options.device)
        outputs = self.outputs(result)
        for name, tensor in (*self._tensors(), *outputs.items()):
            if overrun := self._guards.overrun(tensor):
                raise VerificationError("OUT_OF_BOUNDS", f"wrote {overrun} of {name}")
        for name in self.altered().keys() - data.expected.keys():
            raise VerificationError("ALTERED_INPUT", f"wrote to the input {name}")
        written = {name: tensor for name, tensor in self._tensors() if name in data.expected}
        return compare(outputs | written, data.expected, data.workload.definition.tolerance)
