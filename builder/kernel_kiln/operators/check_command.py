"""A whole run of `kiln ops check`."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kernel_kiln.operators.messages import OPINFO, SCRIPT, CheckJob, Survey, nothing_implemented
from kernel_kiln.util import KilnError, some_of, warn
from kernel_kiln.verify.isolation import Worker, WorkerError
from kernel_kiln.verify.messages import CheckOptions, TrialOptions
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.report_file import writing
from kernel_kiln.verify.report.reporter import Reporter
from kernel_kiln.verify.report.rows import CaseResult, CaseRow, Coverage, new_row
from kernel_kiln.verify.session import Session, require_packages

_STEPS = "kernel_kiln.operators.worker.check_overloads"
_RUN_SCRIPT = "kernel_kiln.operators.worker.user_script:run_script"


def check_operators(arguments: Namespace) -> int:
    require_packages("numpy", "expecttest")
    script = _script_command(arguments)
    session = Session(arguments, arguments.device, prefers_gpu=True)
    root, seed, device, worker = arguments.dir, arguments.seed, session.device, session.worker
    listed = tuple(name.strip() for names in arguments.op for name in names.split(","))
    tolerance = Tolerance(arguments.atol, arguments.rtol)
    with ExitStack() as stack:
        write = stack.enter_context(writing(arguments.report))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kiln-ops-")))
        stack.enter_context(session.holding_gpu())
        trials = TrialOptions(tuple(arguments.skip), arguments.huge)
        job = CheckJob(root, listed, device, seed, tolerance, arguments.watermark, scratch, trials)
        run = _OperatorCheck(job, worker, worker.call(f"{_STEPS}:survey", job))
        if not run.folders and not script:
            raise nothing_implemented(root)
        against = "watermark" if job.watermark else "reference"
        environment = session.describe(CheckOptions(device, seed), against)
        reporter = Reporter(environment, write, as_json=arguments.json)
        for row in run.rows(list(dict.fromkeys(arguments.dtype or [OPINFO])), script):
            reporter.add(session.reproducing(row, ["ops", "check"], _selecting(row, arguments)))
        reporter.add_coverage(run.coverage)
    reporter.print_summary(None if job.watermark else trials)
    if not run.folders:
        raise nothing_implemented(root)
    return reporter.exit_status


class _OperatorCheck:
    """Asks the worker to check each folder's overloads, and keeps count of the coverage."""

    def __init__(self, job: CheckJob, worker: Worker, survey: Survey) -> None:
        self._job, self._worker, self.folders = job, worker, survey.folders
        self.coverage = Coverage(
            type="coverage",
            operators=survey.operators,
            served={},
            left={},
            unchecked=[],
            unimplemented=survey.unimplemented,
        )
        if unused := survey.unused_files:
            problem = f"only a folder's first implementation is loaded, and not {some_of(unused)}"
            warn(problem, "not-verified")

    def rows(self, sources: list[str], script: list[str]) -> Iterator[CaseRow]:
        yield from self._load()
        served = self.coverage["served"]
        if script:
            yield from self._run_script(script)
            sources = [*sources, SCRIPT]
        for folder in dict.fromkeys(served.values()):
            overloads = [name for name, owner in served.items() if owner == folder]
            yield from self._check(folder, overloads, sources)

    def _load(self) -> Iterator[CaseRow]:
        served, left, broken = self.coverage["served"], self.coverage["left"], set()
        for folder, overloads in self.folders.items():
            free = [name for name in overloads if name not in served and name not in broken]
            try:
                unsupported = self._worker.call(f"{_STEPS}:unsupported", self._job, folder)
            except WorkerError as error:
                broken.update(free)
                failed = error.result | {"status": "COMPILE_ERROR", "message": str(error)}
                yield _row(folder, folder, "import", failed)
            else:
                served |= {name: folder for name in free if name not in unsupported}
                left |= {name: unsupported[name] for name in free if name in unsupported}

    def _run_script(self, command: list[str]) -> Iterator[CaseRow]:
        served = list(self.coverage["served"])
        try:
            calls = self._worker.call(_RUN_SCRIPT, self._job, command, served)
        except WorkerError as error:
            yield _row(command[0], "-", SCRIPT, error.result | {"status": "BAD_WORKLOAD"})
            return
        print(self._worker.log, end="", file=sys.stderr)
        # The script may have changed any of Torch's settings.
        self._worker.stop()
        self.coverage["script_calls"] = calls
        if served and not calls.keys() & set(served):
            cause = f"it calls none of the folder's operators on {self._job.device}"
            yield _row(command[0], "-", SCRIPT, CaseResult(status="NOT_REACHED", message=cause))

    def _check(self, folder: str, overloads: list[str], sources: list[str]) -> Iterator[CaseRow]:
        steps: dict[str, tuple[str, Any]] = {name: ("check_overload", name) for name in overloads}
        if self._job.watermark:
            steps = {folder: ("check_watermark", overloads)}
        unchecked = dict.fromkeys(steps)
        for name, (step, checked) in steps.items():
            for source in sources:
                if result := self._ask(step, folder, checked, source):
                    unchecked.pop(name, None)
                    yield _row(name, folder, source, result)
        self.coverage["unchecked"] += unchecked
        if len(unchecked) == len(steps):
            cause = "OpInfo has no sample that it takes; use --script, or another --dtype"
            yield _row(folder, folder, sources[0], CaseResult(status="NO_SAMPLES", message=cause))

    def _ask(self, step: str, *arguments: Any) -> CaseResult | None:
        try:
            result: CaseResult | None = self._worker.call(f"{_STEPS}:{step}", self._job, *arguments)
        except WorkerError as error:
            return error.result
        if result and result["status"] == "OUT_OF_BOUNDS":
            self._worker.stop()
        return result


def _selecting(row: CaseRow, given: Namespace) -> list[str]:
    is_overload = row["definition"] != row["solution"] and row["solution"] != "-"
    flags = [f"--op={row['definition']}"] * is_overload + ["--watermark"] * given.watermark
    flags += [f"--dtype={row['uuid']}"] * (row["uuid"] not in (OPINFO, SCRIPT))
    limits = {"atol": given.atol, "rtol": given.rtol}
    flags += [f"--{name}={value}" for name, value in limits.items() if value is not None]
    if row["uuid"] == SCRIPT:
        flags += [f"--script={given.script}", *(["--", *given.passed_on] * bool(given.passed_on))]
    return flags


def _row(definition: str, folder: str, source: str, result: CaseResult) -> CaseRow:
    return new_row(definition, folder, source, {}, result)


def _script_command(arguments: Namespace) -> list[str]:
    if arguments.script is None:
        if arguments.passed_on:
            raise KilnError("arguments after -- are for a script; name one with --script", "usage")
        return []
    if not arguments.script.is_file():
        raise KilnError(f"--script {arguments.script} is not a file", "usage")
    return [str(arguments.script), *arguments.passed_on]
