"""Take each entrant through its cases, one row for each."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify import stages as verdicts
from kernel_kiln.verify.candidates import Entrant
from kernel_kiln.verify.isolation import Worker, WorkerError
from kernel_kiln.verify.messages import BuiltProject, BuiltSolution, Case, Method
from kernel_kiln.verify.report.rows import Outcome, Row
from kernel_kiln.verify.trace.solution_build import CompileError

CHECK = "kernel_kiln.verify.worker.check_case:check"
# Torch asks the driver things that may fail, and those are no faults of a kernel.
SANITIZER_OPTIONS = ("--tool=memcheck", "--report-api-errors=no", "--padding=64", "--print-limit=3")
Built = BuiltProject | BuiltSolution


def try_building(entrant: Entrant) -> Built | Outcome:
    try:
        return entrant.build()
    except KilnError as error:
        log = error.log if isinstance(error, CompileError) else str(error)
        return Outcome(status="COMPILE_ERROR", message=str(error).partition("\n")[0], log=log)


def rows_of(
    entrant: Entrant, built: Built | Outcome, worker: Worker, method: Method
) -> Iterator[tuple[Case, Row]]:
    uncaptured: dict[str, set[str]] = {}
    for case in entrant.cases:
        workload = case.workload
        row = Row(
            type="workload",
            definition=workload.definition.name,
            solution=entrant.name,
            uuid=workload.uuid,
            axes=dict(workload.axes),
            status="PASSED",
        )
        if isinstance(built, BuiltProject | BuiltSolution):
            row["build"] = built.id
            known = uncaptured.setdefault(workload.definition.name, set())
            outcome = _check(worker, case, built, method, known)
        else:
            outcome = built
        yield case, {**row, **outcome}
    # The next entrant gets a process that this one never ran in.
    worker.stop()


def _check(
    worker: Worker, case: Case, built: Built, method: Method, uncaptured: set[str]
) -> Outcome:
    try:
        asked = replace(method, uncaptured=frozenset(uncaptured))
        outcome: Outcome = worker.call(CHECK, case, built, asked)
    except WorkerError as error:
        if error.stage.startswith(verdicts.CAPTURING):
            uncaptured.add(error.stage.removeprefix(verdicts.CAPTURING))
            return _check(worker, case, built, method, uncaptured)
        outcome = error.outcome
        return _sanitized(outcome, outcome["log"], ended=False) if method.sanitize else outcome
    if method.sanitize:
        return _sanitized(outcome, worker.log + worker.finish(), ended=True)
    if outcome["status"] != "PASSED" and worker.log:
        outcome["log"] = worker.log
    if outcome["status"] == "OUT_OF_BOUNDS":
        worker.stop()
    return outcome


def _sanitized(outcome: Outcome, log: str, *, ended: bool) -> Outcome:
    """Only the sanitizer's own count of none lets a row pass."""
    found = re.search(
        r"(?m)^=+ ((?:Invalid|Error|Illegal|Misaligned|Out-of) .*)(?:\n=+ +(at .*))?", log
    )
    if found:
        message = " ".join(filter(None, found.groups()))
    elif ended and not re.search(r"(?m)^=+ ERROR SUMMARY: 0 errors$", log):
        message = "compute-sanitizer did not count 0 errors; see the log"
    else:
        return outcome
    return Outcome(status="SANITIZER_ERROR", message=message, log=log)
