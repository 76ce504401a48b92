"""Verify one case on guarded copies of its inputs, and time it if that is asked."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernel_kiln.util import KilnError
from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import Built, BuiltProject, BuiltSolution, Case, CheckOptions
from kernel_kiln.verify.model import Capture, Random, Stored
from kernel_kiln.verify.report.rows import CaseResult, Correctness, VerificationError
from kernel_kiln.verify.user_process.outputs import require_spec
from kernel_kiln.verify.user_process.user_code import error_summary
from kernel_kiln.verify.worker.benchmark_scripts import check_script
from kernel_kiln.verify.worker.case_trials import CaseTrials
from kernel_kiln.verify.worker.compare import require_comparable, require_conclusive
from kernel_kiln.verify.worker.guarded_call import CaseData, GuardedCall, with_expected
from kernel_kiln.verify.worker.guards import POISONS, require_fresh
from kernel_kiln.verify.worker.load_candidate import function_of, refuse_debug_builds
from kernel_kiln.verify.worker.opcheck import check_ops
from kernel_kiln.verify.worker.references import (
    declared,
    full_precision,
    reference_of,
    turn_off_default_tf32,
)
from kernel_kiln.verify.worker.samplers import check_sampler
from kernel_kiln.verify.worker.slack import Expectation
from kernel_kiln.verify.worker.tensors import load_stored, make_inputs
from kernel_kiln.verify.worker.timing import TimedCall, profile, time_calls


@torch.no_grad()
def check(case: Case, built: Built, options: CheckOptions) -> CaseResult:
    if case.is_script:
        assert isinstance(built, BuiltProject)
        return check_script(case.workload, built, options)
    turn_off_default_tf32()
    workload, definition = case.workload, case.workload.definition
    data = CaseData(workload, options, make_inputs(workload, options.device, options.seed))
    function = function_of(built, workload, options.device)
    takes_outputs = isinstance(built, BuiltSolution) and built.solution.takes_outputs
    if options.profile:
        return profile(GuardedCall(data, function, takes_outputs).call)
    data = _with_expected_outputs(data, case.capture)
    assert data.expected
    new_call = partial(GuardedCall, data, function, takes_outputs)
    if definition.is_sampler and case.capture is None:
        return check_sampler(data, new_call)
    trials = CaseTrials(data, function, built, is_captured=case.capture is not None)
    with trials.shrinking():
        correctness, last = _verify(data, new_call, is_captured=case.capture is not None)
    if isinstance(built, BuiltProject) and declared(definition).opcheck and not options.sanitize:
        check_ops(new_call().call, built.id)
    last.require_own_memory()
    del last
    result = CaseResult(status="PASSED", correctness=correctness)
    expected = data.expected
    require_conclusive(expected.outputs, definition.tolerance, expected.slack_used)
    trials.require_telling_inputs()
    trials.run().add_to(result)
    if options.timed:
        refuse_debug_builds()
        _time(result, data, new_call())
        stages.enter(stages.KERNEL)
        with _noting("after it was timed"):
            new_call().check()
    return result


def _verify(
    data: CaseData, new_call: Callable[..., GuardedCall], is_captured: bool
) -> tuple[Correctness, GuardedCall]:
    workload, options = data.workload, data.options
    is_random = any(isinstance(given, Random) for given in workload.inputs.values())
    caveat = "a capture cannot know this workload's random inputs" if is_captured else ""
    first: Mapping[str, Tensor] = {}
    for poison in POISONS:
        stages.enter(stages.KERNEL)
        guarded = new_call(poison=poison)
        with _noting(caveat if is_random else ""):
            correctness = guarded.check()
        first = first or guarded.returned
    second = guarded.returned
    if is_random and not is_captured:
        # This catches a kernel that caches its result by shape or by address.
        stages.enter(stages.PREPARING)
        other = data._replace(inputs=make_inputs(workload, options.device, ~options.seed))
        guarded.refill(_with_expected_outputs(other, None))
        stages.enter(stages.KERNEL)
        with _noting("when its inputs were given new values"):
            guarded.check()
    # The last two calls had the same inputs, so may have returned the same view of one.
    for later in (second, guarded.returned):
        require_fresh(later, first)
    return correctness, guarded


@contextmanager
def _noting(note: str) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        if note:
            error.result["message"] += f" ({note})"
        raise


def _with_expected_outputs(data: CaseData, capture: Capture | None) -> CaseData:
    stages.enter(stages.PREPARING if capture is not None else stages.REFERENCE)
    if capture is None:
        data = with_expected(data, reference_of(data.workload.definition))
    else:
        data = data._replace(expected=Expectation(data.inputs, _captured(data, capture), None))
    assert data.expected
    specs, expected = data.workload.outputs, data.expected.outputs
    if specs and specs.keys() != expected.keys():
        raise KilnError(f"the capture has {list(expected)}, not {list(specs)}", "bad-workload")
    for name, spec in (specs or {}).items():
        require_spec(expected[name], spec, f"the expected {name}", "fix one of them")
    require_comparable(expected)
    return data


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
    reference = GuardedCall(data._replace(expected=None), function)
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
    assert data.expected
    moved = (*data.inputs.values(), *data.expected.outputs.values())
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
