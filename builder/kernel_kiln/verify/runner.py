"""Run a candidate's cases in a worker, and make one row of each."""

import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress

from kernel_kiln.util import KilnError
from kernel_kiln.verify import stages
from kernel_kiln.verify.candidates import Candidate
from kernel_kiln.verify.isolation import Worker, WorkerError
from kernel_kiln.verify.messages import Built, Case, CheckOptions
from kernel_kiln.verify.report.rows import CaseResult, CaseRow, new_row
from kernel_kiln.verify.trace.solution_build import SolutionBuildError

CHECK = "kernel_kiln.verify.worker.check_case:check"
# Torch makes driver calls that may fail, and those are not the kernel's errors.
SANITIZER_OPTIONS = ("--tool=memcheck", "--report-api-errors=no", "--padding=64", "--print-limit=3")
_SANITIZER_ERROR = re.compile(
    r"""^=+[ ](?P<error>(?:Invalid|Error|Illegal|Misaligned|Out-of)[ ].*)
    (?:\n=+[ ]+(?P<place>at[ ].*))?""",
    re.MULTILINE | re.VERBOSE,
)


def try_building(candidate: Candidate) -> Built | CaseResult:
    try:
        return candidate.build()
    except KilnError as error:
        log = error.log if isinstance(error, SolutionBuildError) else str(error)
        return CaseResult(status="COMPILE_ERROR", message=str(error).partition("\n")[0], log=log)


def rows_of(
    candidate: Candidate, built: Built | CaseResult, worker: Worker, options: CheckOptions
) -> Iterator[tuple[Case, CaseRow]]:
    without_graph: dict[str, set[str]] = {}
    for index, case in enumerate(candidate.cases):
        workload, name = case.workload, case.workload.definition.name
        while isinstance(built, Built):
            known = without_graph.setdefault(name, set())
            result = _check(worker, case, built, options, known) | {"build": built.id}
            if not _has_missed(candidate, candidate.cases[index + 1 :], built, worker, options):
                break
            # It may have been the missing kernel that spoiled a graph.
            known.clear()
            with redirect_stdout(sys.stderr):
                built = try_building(candidate)
        else:
            result = built
        yield case, new_row(name, candidate.name, workload.uuid, dict(workload.axes), result)
    # The next candidate gets a process that this one never ran in.
    worker.stop()


def _has_missed(
    candidate: Candidate, later: list[Case], built: Built, worker: Worker, options: CheckOptions
) -> bool:
    """Whether the last call needs a kernel that --focus left out. The later cases may need more."""
    if not candidate.focus:
        return False
    if candidate.focus.has_missed():
        for case in later:
            with suppress(WorkerError):
                worker.call(
                    CHECK,
                    case,
                    built,
                    CheckOptions(options.device, options.seed, trials=options.trials),
                )
        worker.stop()
    return candidate.focus.learn()


def _check(
    worker: Worker, case: Case, built: Built, options: CheckOptions, without_graph: set[str]
) -> CaseResult:
    try:
        asked = options._replace(without_graph=frozenset(without_graph))
        result: CaseResult = worker.call(CHECK, case, built, asked)
    except WorkerError as error:
        if error.stage.startswith(stages.CAPTURING):
            without_graph.add(error.stage.removeprefix(stages.CAPTURING))
            return _check(worker, case, built, options, without_graph)
        result = error.result
        return _sanitized(result, result["log"], ended=False) if options.sanitize else result
    if options.sanitize:
        return _sanitized(result, worker.log + worker.finish(), ended=True)
    if result["status"] != "PASSED" and worker.log:
        result["log"] = worker.log
    if result["status"] == "OUT_OF_BOUNDS":
        worker.stop()
    return result


def _sanitized(result: CaseResult, log: str, *, ended: bool) -> CaseResult:
    """A row passes only if the sanitizer itself says that it found no errors."""
    if found := _SANITIZER_ERROR.search(log):
        message = f"{found['error']} {found['place']}" if found["place"] else found["error"]
    elif ended and not re.search(r"(?m)^=+ ERROR SUMMARY: 0 errors$", log):
        message = "compute-sanitizer did not count 0 errors; see the log"
    else:
        return result
    return CaseResult(status="SANITIZER_ERROR", message=message, log=log)
