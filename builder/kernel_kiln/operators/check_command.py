"""A whole run of `kiln ops check`."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kernel_kiln.operators.messages import OPINFO, SCRIPT, Job, Survey, nothing_implemented
from kernel_kiln.util.console import some_of, warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.report import report_file as report
from kernel_kiln.verify import session
from kernel_kiln.verify.report import table
from kernel_kiln.verify.isolation import Worker, WorkerError, worker_environment
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.messages import Method
from kernel_kiln.verify.report.rows import Coverage, Outcome, Row

_STEPS = "kernel_kiln.operators.worker.check_overloads"


def check_backend(arguments: Namespace) -> int:
    session.require_packages("numpy", "expecttest")
    script = _script_command(arguments)
    gpu = session.pick_gpu(arguments.device, arguments.gpu)
    root, device = arguments.dir, "cuda" if gpu else "cpu"
    worker = Worker(worker_environment(root, gpu.uuid if gpu else None), arguments.timeout)
    with ExitStack() as stack:
        write = stack.enter_context(report.writing(arguments.report))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kiln-ops-")))
        stack.enter_context(session.holding(gpu, arguments.lock_directory, worker))
        listed = tuple(name.strip() for names in arguments.op for name in names.split(","))
        tolerance = Tolerance(arguments.atol, arguments.rtol)
        job = Job(root, listed, device, arguments.seed, tolerance, arguments.watermark, scratch)
        run = _Run(job, worker, worker.call(f"{_STEPS}:survey", job))
        if not run.folders and not script:
            raise nothing_implemented(root)
        against = "watermark" if job.watermark else "reference"
        environment = session.describe(worker, Method(device, job.seed), gpu, against)
        rows = session.Rows(environment, write, as_json=arguments.json)
        for row in run.rows(list(dict.fromkeys(arguments.dtype or [OPINFO])), script):
            rows.add(row)
        rows.close_with(run.coverage)
    rows.tell(table.summary(rows.all))
    if not run.folders:
        raise nothing_implemented(root)
    return rows.status


class _Run:
    def __init__(self, job: Job, worker: Worker, survey: Survey) -> None:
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
            warn(f"only a folder's first implementation is loaded, and not {some_of(unused)}")

    def rows(self, sources: list[str], script: list[str]) -> Iterator[Row]:
        yield from self._load()
        served = self.coverage["served"]
        if script:
            yield from self._run_script(script)
            sources = [*sources, SCRIPT]
        for folder in dict.fromkeys(served.values()):
            overloads = [name for name, owner in served.items() if owner == folder]
            yield from self._check(folder, overloads, sources)

    def _load(self) -> Iterator[Row]:
        served, left, broken = self.coverage["served"], self.coverage["left"], set()
        for folder, overloads in self.folders.items():
            free = [name for name in overloads if name not in served and name not in broken]
            try:
                misfits = self._worker.call(f"{_STEPS}:misfits", self._job, folder)
            except WorkerError as error:
                broken.update(free)
                failed = Outcome(status="COMPILE_ERROR", message=str(error), log=self._worker.log)
                yield _row(folder, folder, "import", failed)
            else:
                served |= {name: folder for name in free if name not in misfits}
                left |= {name: misfits[name] for name in free if name in misfits}

    def _run_script(self, command: list[str]) -> Iterator[Row]:
        function, served = "kernel_kiln.operators.worker.user_script:run_script", list(self.coverage["served"])
        try:
            calls = self._worker.call(function, self._job, command, served)
        except WorkerError as error:
            yield _row(command[0], "-", SCRIPT, error.outcome | {"status": "BAD_WORKLOAD"})
            return
        print(self._worker.log, end="", file=sys.stderr)
        # The script may have changed any of Torch's settings.
        self._worker.stop()
        self.coverage["script_calls"] = calls
        if served and not calls.keys() & set(served):
            cause = f"it calls none of the folder's operators on {self._job.device}"
            yield _row(command[0], "-", SCRIPT, Outcome(status="NOT_REACHED", message=cause))

    def _check(self, folder: str, overloads: list[str], sources: list[str]) -> Iterator[Row]:
        steps: dict[str, tuple[str, Any]] = {name: ("check_overload", name) for name in overloads}
        if self._job.watermark:
            steps = {folder: ("check_watermark", overloads)}
        unchecked = dict.fromkeys(steps)
        for name, (step, subject) in steps.items():
            for source in sources:
                if outcome := self._outcome(step, folder, subject, source):
                    unchecked.pop(name, None)
                    yield _row(name, folder, source, outcome)
        self.coverage["unchecked"] += unchecked
        if len(unchecked) == len(steps):
            cause = "OpInfo has no sample that it takes; give one with --script, or another --dtype"
            yield _row(folder, folder, sources[0], Outcome(status="NO_SAMPLES", message=cause))

    def _outcome(self, step: str, *arguments: Any) -> Outcome | None:
        try:
            outcome: Outcome | None = self._worker.call(f"{_STEPS}:{step}", self._job, *arguments)
        except WorkerError as error:
            return error.outcome
        if outcome and outcome["status"] == "OUT_OF_BOUNDS":
            self._worker.stop()
        return outcome


def _row(definition: str, folder: str, source: str, outcome: Outcome) -> Row:
    return {
        "type": "workload",
        "definition": definition,
        "solution": folder,
        "uuid": source,
        "axes": {},
        **outcome,
    }


def _script_command(arguments: Namespace) -> list[str]:
    if arguments.script is None:
        if arguments.passed_on:
            raise KilnError("the arguments after -- are for a script; name one with --script")
        return []
    if not arguments.script.is_file():
        raise KilnError(f"--script is {arguments.script}, which is no file; name a Python script")
    return [str(arguments.script), *arguments.passed_on]
