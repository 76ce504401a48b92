"""A whole run over a kernel project or a Trace folder."""

import os
import sys
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings, read_settings
from kernel_kiln.util.console import say, warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.process import capture
from kernel_kiln.verify import candidates as entrants
from kernel_kiln.verify.report import report_file as report
from kernel_kiln.verify import session
from kernel_kiln.verify.report import table
from kernel_kiln.verify.report.baseline import Baseline
from kernel_kiln.verify.report.chart import require_chart, write_chart
from kernel_kiln.verify.candidates import Entrant, Selection
from kernel_kiln.verify.trace.evaluations import write_evaluation
from kernel_kiln.verify.instruments import find_instrument
from kernel_kiln.verify.isolation import Worker, worker_environment
from kernel_kiln.verify.messages import Method
from kernel_kiln.verify.runner import CHECK, SANITIZER_OPTIONS, rows_of, try_building

_TIMING_OPTIONS = ("compile", "cold_l2", "baseline", "chart")
_NCU_OPTIONS = ("--profile-from-start=off", "--import-source=yes", "--force-overwrite")


class _Folder:
    def __init__(self, arguments: Namespace, device: str | None, settings: Settings) -> None:
        session.require_packages("kernels")
        self._arguments, self._settings = arguments, settings
        self.root: Path = arguments.dir.resolve()
        is_project = (self.root / "build.toml").is_file()
        if not is_project and not (self.root / "definitions").is_dir():
            raise KilnError(
                f"{self.root} has neither build.toml nor definitions/; "
                "name a kernel project or a FlashInfer Trace folder"
            )
        self.project = read_project(self.root) if is_project else None
        if settings.backend in ("cpu", "cuda") and arguments.gpu is None:
            device = device or settings.backend
        suits_cuda = not self.project or "cuda" in self.project.backends
        self.gpu = session.pick_gpu(device, arguments.gpu, suits_cuda=suits_cuda)
        self.device = "cuda" if self.gpu else "cpu"
        if self.project and self.device not in self.project.backends:
            raise KilnError(f"this run is on {self.device}, which build.toml's backends lack")
        environment = worker_environment(self.root, self.gpu.uuid if self.gpu else None)
        self.worker = Worker(environment, arguments.timeout)

    def entrants(self, limit: int | None, compare_to: str) -> list[Entrant]:
        given, settings = self._arguments, self._settings
        selection = Selection(given.solution, given.workload, limit, compare_to, given.capture_root)
        if self.project:
            chosen = self.project, selection, settings, self.device, self.worker
            return [entrants.project_entrant(*chosen)]
        return entrants.trace_entrants(self.root, selection, settings, self.device, given.timeout)

    def wrapped(self, wrapper: list[str], **variables: str) -> Worker:
        return Worker(self.worker.environment | variables, self._arguments.timeout, wrapper)


def check_folder(arguments: Namespace, *, timed: bool) -> int:
    _check_options(arguments, timed=timed)
    settings = _settings(with_lines=arguments.sanitize)
    folder = _Folder(arguments, "cuda" if arguments.sanitize else arguments.device, settings)
    if timed:
        entrants.refuse_debug_settings(folder.project, settings)
    sanitizer = arguments.sanitize and find_instrument("compute-sanitizer", settings)
    baseline = arguments.baseline and Baseline(arguments.baseline)
    method = Method(
        folder.device, arguments.seed, timed, arguments.compile, arguments.cold_l2, bool(sanitizer)
    )
    with ExitStack() as stack:
        write, worker = stack.enter_context(report.writing(arguments.report)), folder.worker
        stack.callback(worker.stop)
        with redirect_stdout(sys.stderr):
            chosen = folder.entrants(arguments.limit, arguments.compare_to)
            builds = list(map(try_building, chosen))
        if sanitizer:
            # Torch's allocator would hide an overrun inside its large blocks.
            wrapper = [str(sanitizer), *SANITIZER_OPTIONS]
            worker = folder.wrapped(wrapper, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        lock = session.holding(folder.gpu, arguments.lock_directory, folder.worker, worker)
        stack.enter_context(lock)
        environment = session.describe(folder.worker, method, folder.gpu, arguments.compare_to)
        if baseline:
            baseline.require_comparable(environment)
        rows, unwritten = session.Rows(environment, write, as_json=arguments.json), 0
        for entrant, built in zip(chosen, builds, strict=True):
            for case, row in rows_of(entrant, built, worker, method):
                rows.add(row := baseline.judge(row) if baseline else row)
                if arguments.traces:
                    traced = arguments.traces, environment, row, case.workload, entrant.author
                    unwritten += not write_evaluation(*traced)
    if any("timings" in row for row in rows.all):
        rows.tell(f"\n{table.table(environment, rows.all)}")
    rows.tell(table.summary(rows.all))
    if unwritten:
        warn(f"{unwritten} rows have no evaluation: Trace has no status for bad or untimed work")
    if arguments.chart:
        write_chart(arguments.chart, environment, rows.all)
    if baseline:
        baseline.require_matched()
    return rows.status


def profile_folder(arguments: Namespace) -> int:
    settings = _settings(with_lines=True)
    folder, output = _Folder(arguments, "cuda", settings), arguments.output.absolute()
    ncu = find_instrument("ncu", settings)
    if output.suffix != ".ncu-rep":
        raise KilnError(f"--output is {arguments.output}; end it in .ncu-rep")
    report.require_writable(output)
    try:
        entrant = folder.entrants(None, "reference")[0]
    finally:
        folder.worker.stop()
    case, built = entrant.cases[0], entrant.build()
    say(f"profiling {entrant.name} on {case.workload.definition.name}/{case.workload.uuid}")
    output.parent.mkdir(parents=True, exist_ok=True)
    # Only a new report may be shown, and a failure must not cost the old one.
    partial = output.with_name(f".{os.getpid()}.ncu-rep")
    options = arguments.passed_on or ["--set=full"]
    # ncu would lock the clocks, for every user of the GPU, below those that `kiln bench` sees.
    if not any(option.startswith("--clock-control") for option in options):
        options = ["--clock-control=none", *options]
    # ncu expands % in that name.
    worker = folder.wrapped(
        [str(ncu), *_NCU_OPTIONS, "-o", str(partial).replace("%", "%%"), *options]
    )
    with session.holding(folder.gpu, arguments.lock_directory, worker):
        try:
            worker.call(CHECK, case, built, Method("cuda", arguments.seed, profile=True))
            cause, log = "ncu saw no kernel, or could not profile it", worker.log + worker.finish()
        except KilnError as error:
            cause, log = str(error), worker.log
    if not partial.is_file():
        print(log, file=sys.stderr)
        raise KilnError(f"there is no profile: {cause}; see the output above")
    partial.replace(output)
    print(capture([ncu, "--import", output]))
    say(f"wrote {arguments.output}; ncu-ui shows it beside the source")
    return 0


def _settings(*, with_lines: bool) -> Settings:
    settings = read_settings(os.environ)
    if with_lines and settings.profile != "debug":
        return read_settings({**os.environ, "KILN_LINEINFO": "1"})
    return settings


def _check_options(arguments: Namespace, *, timed: bool) -> None:
    if arguments.sanitize and timed:
        raise KilnError("the sanitizer slows kernels, so they are not timed; use `kiln verify`")
    if arguments.sanitize and arguments.device == "cpu":
        raise KilnError("compute-sanitizer checks GPU code; drop --sanitize or --device cpu")
    for name in _TIMING_OPTIONS:
        if getattr(arguments, name) and not timed:
            raise KilnError(f"--{name.replace('_', '-')} needs times; drop it or --validation-only")
    paths = [path.resolve() for path in (arguments.report, arguments.baseline) if path]
    if len(set(paths)) < len(paths):
        raise KilnError("--report would overwrite the baseline; name another file")
    if arguments.chart:
        require_chart(arguments.chart)
