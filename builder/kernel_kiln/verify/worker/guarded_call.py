"""Call a kernel or its reference on guarded copies of a case's inputs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernel_kiln.util import KilnError
from kernel_kiln.verify.messages import CheckOptions
from kernel_kiln.verify.model import Workload
from kernel_kiln.verify.report.rows import Correctness, VerificationError
from kernel_kiln.verify.user_process.outputs import name_outputs
from kernel_kiln.verify.worker.guards import POISONS, Guards, is_altered, raw
from kernel_kiln.verify.worker.inputs import Inputs
from kernel_kiln.verify.worker.references import full_precision
from kernel_kiln.verify.worker.slack import Expectation, Outputs
from kernel_kiln.verify.worker.timing import Record, synchronize
from kernel_kiln.verify.worker.trials.plan import Around, plainly


class CaseData(NamedTuple):
    workload: Workload
    options: CheckOptions
    # Functions get copies of these, and never the tensors themselves.
    inputs: Mapping[str, Any]
    # Among its outputs, under an input's name, is what that input must hold after the call.
    expected: Expectation | None = None
    # The input whose memory each output of the reference shares, if any. None for a capture.
    views: Mapping[str, str] | None = None


class GuardedCall:
    """A function with its own copies of a case's inputs, which may be called many times."""

    def __init__(
        self, data: CaseData, function: Any, takes_outputs: bool = False, poison: int = POISONS[0]
    ) -> None:
        self._data, self._function, options = data, function, data.options
        self._guards = guards = Guards(options.device, poison, margins=not options.sanitize)
        self.inputs = {name: guards.copy(value) for name, value in data.inputs.items()}
        self._destinations = {}
        self.returned: dict[str, Tensor] = {}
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

    def views(self, outputs: Outputs) -> dict[str, str]:
        owners = {tensor.untyped_storage()._cdata: name for name, tensor in self._tensors()}
        found = {n: owners.get(t.untyped_storage()._cdata) for n, t in outputs.items() if t.numel()}
        return {name: owner for name, owner in found.items() if owner}

    def run(self, around: Around = plainly) -> Outputs:
        with around([tensor for _, tensor in self._tensors()]), self._guards.allocating():
            result = self.call()
        return self._written(result)

    def check(self) -> Correctness:
        return self._judge(self.run())

    def require_own_memory(self) -> None:
        """A caller who changes the last outputs must not change an input by that."""
        views = self._data.views
        for name, owner in self.views(self.returned).items() if views is not None else ():
            assert views is not None and self._data.expected
            if name not in views and owner not in self._data.expected.outputs:
                problem = f"{name} shares its memory with {owner}, and the reference's does not"
                raise VerificationError("INCORRECT_ALIASING", problem)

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
                self._judge(self._written(result))
            except VerificationError as error:
                raise RuntimeError(f"the graph lacks some of the work: {error}") from None

    def _tensors(self) -> list[tuple[str, Tensor]]:
        return [(name, value) for name, value in self.inputs.items() if isinstance(value, Tensor)]

    def _judge(self, actual: Outputs) -> Correctness:
        assert self._data.expected
        return self._data.expected.judge(actual, self._data.workload.definition.tolerance)

    def _written(self, result: Any) -> Outputs:
        """The outputs, and the inputs that the reference writes to."""
        data = self._data
        assert data.expected
        synchronize(data.options.device)
        self.returned = outputs = self.outputs(result)
        for name, tensor in (*self._tensors(), *outputs.items()):
            if overrun := self._guards.overrun(tensor):
                raise VerificationError("OUT_OF_BOUNDS", f"wrote {overrun} of {name}")
        for name in self.altered().keys() - data.expected.outputs.keys():
            raise VerificationError("ALTERED_INPUT", f"wrote to the input {name}")
        return outputs | {n: tensor for n, tensor in self._tensors() if n in data.expected.outputs}


def with_expected(data: CaseData, reference: Callable[..., Any]) -> CaseData:
    guarded, specs = GuardedCall(data, reference), data.workload.outputs
    with full_precision():
        result = guarded.call()
    synchronize(data.options.device)
    try:
        outputs = guarded.outputs(result)
    except VerificationError as error:
        raise KilnError(str(error), "bad-workload") from None
    # A project's reference may write to its inputs. A Trace definition lists all of its outputs.
    written = {} if specs else guarded.altered()

    def again(inputs: Inputs) -> Outputs:
        returned = name_outputs(reference(*inputs.values()), specs, inputs)
        return returned | {name: inputs[name] for name in written}

    expected = Expectation(data.inputs, outputs | written, again)
    return data._replace(expected=expected, views=guarded.views(outputs))
