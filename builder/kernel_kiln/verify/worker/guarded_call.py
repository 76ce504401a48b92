"""One function, with inputs of its own, held to the expected outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernel_kiln.verify.worker.compare import compare
from kernel_kiln.verify.worker.guards import POISONS, Guards, is_altered, raw
from kernel_kiln.verify.model import Workload
from kernel_kiln.verify.messages import Method
from kernel_kiln.verify.report.rows import Correctness
from kernel_kiln.verify.worker.tensors import name_outputs
from kernel_kiln.verify.worker.timing import Record, synchronize
from kernel_kiln.verify.stages import Failure


@dataclass(frozen=True)
class Problem:
    workload: Workload
    method: Method
    # No side is ever given these tensors themselves.
    inputs: Mapping[str, Any]
    # Under an input's name, what that input must hold after the call.
    expected: Mapping[str, Tensor]


class Trial:
    def __init__(
        self,
        problem: Problem,
        function: Callable[..., Any],
        *,
        takes_outputs: bool = False,
        poison: int = POISONS[0],
    ) -> None:
        self._problem = problem
        self._function = function
        method = problem.method
        self._guards = guards = Guards(method.device, poison, margins=not method.sanitize)
        self.inputs = {name: guards.copy(value) for name, value in problem.inputs.items()}
        specs = problem.workload.outputs if takes_outputs else None
        self._destinations = {
            name: guards.new(spec.shape or (), getattr(torch, spec.dtype))
            for name, spec in (specs or {}).items()
        }

    def call(self) -> Any:
        return self._function(*self.inputs.values(), *self._destinations.values())

    def outputs(self, result: Any) -> dict[str, Tensor]:
        return self._destinations or name_outputs(
            result, self._problem.workload.outputs, self.inputs
        )

    def altered(self) -> dict[str, Tensor]:
        originals = self._problem.inputs
        return {n: tensor for n, tensor in self._tensors() if is_altered(tensor, originals[n])}

    def check(self) -> Correctness:
        with self._guards.allocating():
            result = self.call()
        return self._judge(result)

    def refill(self, problem: Problem) -> None:
        """Put another problem's values into the same tensors."""
        self._problem = problem
        for name, tensor in self._tensors():
            raw(tensor).copy_(raw(problem.inputs[name]))
        for tensor in self._destinations.values():
            raw(tensor).fill_(POISONS[0])

    def prove_replay(self, record: Record) -> None:
        """Work on another stream is done while recording, and never again. So the graph is
        recorded on other values, and must then give the right outputs."""
        for _, tensor in self._tensors():
            if tensor.is_floating_point():
                raw(tensor).zero_()
        result, replay = record(self.call)
        for output in self.outputs(result).values():
            raw(output).fill_(POISONS[0])
        for name, tensor in self._tensors():
            raw(tensor).copy_(raw(self._problem.inputs[name]))
        replay()
        if self._problem.expected:
            try:
                self._judge(result)
            except Failure as failure:
                raise RuntimeError(f"the graph lacks some of the work: {failure}") from None

    def _tensors(self) -> list[tuple[str, Tensor]]:
        return [(name, value) for name, value in self.inputs.items() if isinstance(value, Tensor)]

    def _judge(self, result: Any) -> Correctness:
        problem = self._problem
        synchronize(problem.method.device)
        outputs = self.outputs(result)
        for name, tensor in (*self._tensors(), *outputs.items()):
            if breach := self._guards.breach(tensor):
                raise Failure("OUT_OF_BOUNDS", f"wrote {breach} of {name}")
        for name in self.altered().keys() - problem.expected.keys():
            raise Failure("ALTERED_INPUT", f"wrote to the input {name}")
        written = {name: tensor for name, tensor in self._tensors() if name in problem.expected}
        return compare(outputs | written, problem.expected, problem.workload.definition.tolerance)
