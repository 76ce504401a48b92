"""Verify one case on guarded copies of its inputs, and time it if that is asked."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernel_kiln.util import KilnError
from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import Built, BuiltProject, BuiltSolution, Case, CheckOptions
from kernel_kiln.verify.model import Capture, Random, Stored, Workload
from kernel_kiln.verify.report.rows import CaseResult, Correctness, VerificationError
from kernel_kiln.verify.user_process.outputs import name_outputs, require_spec
from kernel_kiln.verify.user_process.user_code import error_summary
from kernel_kiln.verify.worker.benchmark_scripts import check_script
from kernel_kiln.verify.worker.compare import compare, require_comparable, tolerance_note
from kernel_kiln.verify.worker.guards import POISONS, Guards, is_altered, raw
from kernel_kiln.verify.worker.load_candidate import function_of, refuse_debug_builds
from kernel_kiln.verify.worker.opcheck import check_ops
from kernel_kiln.verify.worker.references import declared, full_precision, reference_of
from kernel_kiln.verify.worker.tensors import load_stored, make_inputs
from kernel_kiln.verify.worker.timing import Record, TimedCall, profile, synchronize, time_calls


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
        self, data: CaseData, function: Any, takes_outputs: bool = False, poison: int = POISONS[0]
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


@torch.no_grad()
def check(case: Case, built: Built, options: CheckOptions) -> CaseResult:
    if case.is_script:
        assert isinstance(built, BuiltProject)
        return check_script(case.workload, built, options)
    workload, definition = case.workload, case.workload.definition
    data = CaseData(workload, options, make_inputs(workload, options.device, options.seed), {})
    function = function_of(built, workload, options.device)
    takes_outputs = isinstance(built, BuiltSolution) and built.solution.takes_outputs
    if options.profile:
        return profile(GuardedCall(data, function, takes_outputs).call)
    data = data._replace(expected=_expected_outputs(data, case.capture))
    new_call = partial(GuardedCall, data, function, takes_outputs)
    correctness = _verify(data, new_call, is_captured=case.capture is not None)
    if isinstance(built, BuiltProject) and declared(definition).opcheck and not options.sanitize:
        check_ops(new_call().call, built.id)
    result = CaseResult(status="PASSED", correctness=correctness)
    if options.timed:
        refuse_debug_builds()
        _time(result, data, new_call())
        stages.enter(stages.KERNEL)
        with _noting("after it was timed"):
            new_call().check()
    if note := tolerance_note(data.expected, definition.tolerance):
        result["message"] = f"{note}; {result['message']}" if "message" in result else note
    return result


def _verify(data: CaseData, new_call: Callable[..., GuardedCall], is_captured: bool) -> Correctness:
    workload, options = data.workload, data.options
    is_random = any(isinstance(given, Random) for given in workload.inputs.values())
    caveat = "a capture cannot know this workload's random inputs" if is_captured else ""
    for poison in POISONS:
        stages.enter(stages.KERNEL)
        guarded = new_call(poison=poison)
        with _noting(caveat if is_random else ""):
            correctness = guarded.check()
    if is_random and not is_captured:
        # This catches a kernel that caches its result by shape or by address.
        stages.enter(stages.PREPARING)
        other = data._replace(inputs=make_inputs(workload, options.device, ~options.seed))
        guarded.refill(other._replace(expected=_expected_outputs(other, None)))
        stages.enter(stages.KERNEL)
        with _noting("when its inputs were given new values"):
            guarded.check()
    return correctness


@contextmanager
def _noting(note: str) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        if note:
            error.result["message"] += f" ({note})"
        raise


def _expected_outputs(data: CaseData, capture: Capture | None) -> dict[str, Tensor]:
    stages.enter(stages.PREPARING if capture is not None else stages.REFERENCE)
    specs = data.workload.outputs
    expected = _computed(data) if capture is None else _captured(data, capture)
    if specs and specs.keys() != expected.keys():
        raise KilnError(f"the capture has {list(expected)}, not {list(specs)}", "bad-workload")
    for name, spec in (specs or {}).items():
        require_spec(expected[name], spec, f"the expected {name}", "fix one of them")
    require_comparable(expected)
    return expected


def _computed(data: CaseData) -> dict[str, Tensor]:
    guarded = GuardedCall(data, reference_of(data.workload.definition))
    with full_precision():
        result = guarded.call()
    synchronize(data.options.device)
    try:
        outputs = guarded.outputs(result)
    except VerificationError as error:
        raise KilnError(str(error), "bad-workload") from None
    # A project's reference may write to its inputs. A Trace definition lists all of its outputs.
    return outputs if data.workload.outputs else outputs | guarded.altered()


def _captured(data: CaseData, capture: Capture) -> dict[str, Tensor]:
    if isinstance(capture, Stored):
        capture = {next(iter(data.workload.outputs or ["output"])): capture}
    if not capture:
        raise KilnError("captures.jsonl lacks this uuid; record it, or deselect it", "bad-workload")
    return {name: load_stored(stored, data.options.device) for name, stored in capture.items()}


def _time(result: CaseResult, data: CaseData, solution: GuardedCall) -> None:
    stages.enter(stages.REFERENCE)
    function = reference_of(data.workload.definition)
    # The reference may differ from a capture, and a Trace's may write to its inputs.
    reference = GuardedCall(data._replace(expected={}), function)
    timed = {
        "solution": TimedCall(solution.call, stages.KERNEL, solution.check_replay),
        "reference": _at_full_precision(reference, stages.REFERENCE),
    }
    if data.options.with_compile:
        try:
            timed["compile"] = _at_full_precision(_compiled(data, function), stages.COMPILING)
        except Exception as error:
            result["message"] = f"torch.compile is not timed: {error_summary(error)}"
    result["timings"] = time_calls(timed, data.options)
    moved = (*data.inputs.values(), *data.expected.values())
    result["bytes"] = sum(each.nbytes for each in moved if isinstance(each, Tensor))


def _compiled(data: CaseData, function: Callable[..., Any]) -> GuardedCall:
    stages.enter(stages.COMPILING)
    # Each workload gets code for its own sizes, however many came before.
    torch.compiler.reset()
    compiled = torch.compile(function, dynamic=False)
    with full_precision():
        GuardedCall(data, compiled).call()
        GuardedCall(data, compiled).check()
    return GuardedCall(data, compiled)


def _at_full_precision(guarded: GuardedCall, stage: str) -> TimedCall:
    return TimedCall(guarded.call, stage, guarded.check_replay, full_precision)
