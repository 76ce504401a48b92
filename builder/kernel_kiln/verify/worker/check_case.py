"""In a worker: verify one case, and time it if that is asked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify import stages as verdicts
from kernel_kiln.verify.trace.captures import Capture
from kernel_kiln.verify.worker.compare import laxness, require_telling
from kernel_kiln.verify.worker.guards import POISONS
from kernel_kiln.verify.model import Random, Stored
from kernel_kiln.verify.worker.opcheck import check_ops
from kernel_kiln.verify.messages import BuiltProject, BuiltSolution, Case, Method
from kernel_kiln.verify.worker.references import declared, full_precision, reference_of
from kernel_kiln.verify.report.rows import Correctness, Outcome
from kernel_kiln.verify.worker.benchmark_scripts import check_script
from kernel_kiln.verify.worker.load_candidate import function_of, refuse_debug_builds
from kernel_kiln.verify.worker.tensors import load_stored, make_inputs, misfit
from kernel_kiln.verify.worker.timing import Side, profile, synchronize, time_sides
from kernel_kiln.verify.worker.guarded_call import Problem, Trial
from kernel_kiln.verify.stages import Failure


@torch.no_grad()
def check(case: Case, built: BuiltProject | BuiltSolution, method: Method) -> Outcome:
    if case.is_script:
        assert isinstance(built, BuiltProject)
        return check_script(case.workload, built, method)
    workload, definition = case.workload, case.workload.definition
    problem = Problem(workload, method, make_inputs(workload, method.device, method.seed), {})
    function = function_of(built, workload, method.device)
    takes_outputs = isinstance(built, BuiltSolution) and built.solution.takes_outputs
    if method.profile:
        return profile(Trial(problem, function, takes_outputs=takes_outputs).call)
    problem = replace(problem, expected=_expected(problem, case.capture))
    attempt = partial(Trial, problem, function, takes_outputs=takes_outputs)
    correctness = _verify(problem, attempt, is_captured=case.capture is not None)
    if isinstance(built, BuiltProject) and declared(definition).opcheck and not method.sanitize:
        check_ops(attempt().call, built.id)
    outcome = Outcome(status="PASSED", correctness=correctness)
    if method.timed:
        refuse_debug_builds()
        _time(outcome, problem, attempt())
        verdicts.enter(verdicts.SOLUTION)
        with _noting("after it was timed"):
            attempt().check()
    if note := laxness(problem.expected, definition.tolerance):
        outcome["message"] = "; ".join(filter(None, [note, outcome.get("message")]))
    return outcome


def _verify(problem: Problem, attempt: Callable[..., Trial], *, is_captured: bool) -> Correctness:
    workload, method = problem.workload, problem.method
    is_random = any(isinstance(given, Random) for given in workload.inputs.values())
    doubt = "a capture cannot know this workload's random inputs" if is_captured else ""
    for poison in POISONS:
        verdicts.enter(verdicts.SOLUTION)
        trial = attempt(poison=poison)
        with _noting(doubt if is_random else ""):
            correctness = trial.check()
    if is_random and not is_captured:
        # A kernel that remembers a result, by shape or by address, has been right so far.
        verdicts.enter(verdicts.PREPARING)
        other = replace(problem, inputs=make_inputs(workload, method.device, ~method.seed))
        trial.refill(replace(other, expected=_expected(other, None)))
        verdicts.enter(verdicts.SOLUTION)
        with _noting("when its inputs were given new values"):
            trial.check()
    return correctness


@contextmanager
def _noting(note: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if note:
            failure.outcome["message"] += f" ({note})"
        raise


def _expected(problem: Problem, capture: Capture | None) -> dict[str, Tensor]:
    verdicts.enter(verdicts.PREPARING if capture is not None else verdicts.REFERENCE)
    specs = problem.workload.outputs
    expected = _computed(problem) if capture is None else _captured(problem, capture)
    if specs and specs.keys() != expected.keys():
        raise KilnError(f"the capture has {list(expected)}, and the definition {list(specs)}")
    for name, spec in (specs or {}).items():
        if fault := misfit(expected[name], spec):
            raise KilnError(f"the expected {name} {fault}")
    require_telling(expected)
    return expected


def _computed(problem: Problem) -> dict[str, Tensor]:
    trial = Trial(problem, reference_of(problem.workload.definition))
    with full_precision():
        result = trial.call()
    synchronize(problem.method.device)
    try:
        outputs = trial.outputs(result)
    except Failure as failure:
        raise KilnError(str(failure)) from None
    # A Trace definition lists all that may be written.
    return outputs if problem.workload.outputs else outputs | trial.altered()


def _captured(problem: Problem, capture: Capture) -> dict[str, Tensor]:
    if isinstance(capture, Stored):
        capture = {next(iter(problem.workload.outputs or ["output"])): capture}
    if not capture:
        raise KilnError("captures.jsonl has no output for this uuid; record it, or deselect it")
    return {name: load_stored(stored, problem.method.device) for name, stored in capture.items()}


def _time(outcome: Outcome, problem: Problem, solution: Trial) -> None:
    verdicts.enter(verdicts.REFERENCE)
    function = reference_of(problem.workload.definition)
    # The reference may differ from a capture, and a Trace's may write to its inputs.
    reference = Trial(replace(problem, expected={}), function)
    sides = {
        "solution": Side(solution.call, verdicts.SOLUTION, solution.prove_replay),
        "reference": _exact_side(reference, verdicts.REFERENCE),
    }
    if problem.method.with_compile:
        try:
            sides["compile"] = _exact_side(_compiled(problem, function), verdicts.COMPILING)
        except Exception as error:
            outcome["message"] = f"torch.compile is not timed: {verdicts.headline(error)}"
    outcome["timings"] = time_sides(sides, problem.method)
    moved = (*problem.inputs.values(), *problem.expected.values())
    outcome["bytes"] = sum(each.nbytes for each in moved if isinstance(each, Tensor))


def _compiled(problem: Problem, function: Callable[..., Any]) -> Trial:
    verdicts.enter(verdicts.COMPILING)
    # Each workload gets code for its own sizes, however many came before.
    torch.compiler.reset()
    compiled = torch.compile(function, dynamic=False)
    with full_precision():
        Trial(problem, compiled).call()
        Trial(problem, compiled).check()
    return Trial(problem, compiled)


def _exact_side(trial: Trial, stage: str) -> Side:
    return Side(trial.call, stage, trial.prove_replay, full_precision)
