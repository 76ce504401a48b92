"""What `kiln verify`, `bench` and `profile` do with a kernel project or a Trace folder."""

import os
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

from kernel_kiln.backends.cuda.search import SYSTEM
from kernel_kiln.compile.preparation import stop_preparing
from kernel_kiln.focus import Focus, can_focus, focusing
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import FLAG_VARIABLES, Settings, read_settings
from kernel_kiln.util import KilnError, say, warn
from kernel_kiln.util.process import capture
from kernel_kiln.verify import DEVICE_TYPES
from kernel_kiln.verify.candidates import Candidate, Selection, project_candidate, trace_candidates
from kernel_kiln.verify.messages import Case, CheckOptions, TrialOptions
from kernel_kiln.verify.report import table
from kernel_kiln.verify.report.baseline import Baseline
from kernel_kiln.verify.report.chart import require_chart, write_chart
from kernel_kiln.verify.report.report_file import require_writable, writing
from kernel_kiln.verify.report.reporter import Reporter
from kernel_kiln.verify.runner import CHECK, SANITIZER_OPTIONS, rows_of, try_building
from kernel_kiln.verify.session import Session, require_packages
from kernel_kiln.verify.trace.evaluations import write_evaluation

_TIMING_OPTIONS = ("compile", "cold_l2", "baseline", "chart")
_NCU_OPTIONS = ("--profile-from-start=off", "--import-source=yes", "--force-overwrite")
# A whole word, also inside a list such as -Xcompiler=-g,-O0.
_DEBUG_FLAG = re.compile(r"(?<![^\s,=])(-G|--device-debug|-O0)(?![^\s,])")
_CONDA_PACKAGES = {"compute-sanitizer": "cuda-sanitizer-api", "ncu": "nsight-compute"}


class _FolderSession(Session):
    def __init__(self, arguments: Namespace, device: str | None, settings: Settings) -> None:
        require_packages("kernels")
        self._settings = settings
        self._root = root = arguments.dir.resolve()
        is_project = (root / "build.toml").is_file()
        if not is_project and not (root / "definitions").is_dir():
            hint = "name a kernel project or a FlashInfer Trace folder"
            raise KilnError(f"{root} has neither build.toml nor definitions/; {hint}", "usage")
        self.project = project = read_project(root) if is_project else None
        if settings.backend in DEVICE_TYPES and arguments.gpu is None:
            device = device or settings.backend
        super().__init__(arguments, device, prefers_gpu=not project or "cuda" in project.backends)
        if project and self.device not in project.backends:
            problem = f"this run is on {self.device}, which is not among build.toml's backends"
            raise KilnError(problem, "unsupported-backend")

    @contextmanager
    def focusing(self) -> Iterator[Focus | None]:
        given, settings = self.arguments, replace(self._settings, backend=self.device)
        if given.focus and not self.project:
            raise KilnError(
                "--focus is for a kernel's project, not a Trace folder; drop it", "usage"
            )
        if not (given.focus and self.project and can_focus(self.project, settings)):
            yield None
            return
        with focusing(self.project, settings, ["verify", given.workload]) as focus:
            yield focus
            say(focus.summary())

    def candidates(
        self, limit: int | None, compare_to: str, focus: Focus | None
    ) -> list[Candidate]:
        given, settings = self.arguments, self._settings
        selection = Selection(given.solution, given.workload, limit, compare_to, given.capture_root)
        if self.project:
            return [
                project_candidate(
                    self.project, selection, settings, self.device, self.worker, focus
                )
            ]
        return trace_candidates(self._root, selection, settings, self.device, given.timeout)


def check_folder(arguments: Namespace, *, timed: bool) -> int:
    _check_options(arguments, timed=timed)
    sanitize = arguments.sanitize
    settings = _settings(with_lines=sanitize)
    session = _FolderSession(arguments, "cuda" if sanitize else arguments.device, settings)
    if timed:
        _refuse_debug_settings(session.project, settings)
        for folder in arguments.dir.glob("_cmake_build*"):
            stop_preparing(folder)
    sanitizer = find_instrument("compute-sanitizer", settings) if sanitize else None
    baseline = Baseline(arguments.baseline) if arguments.baseline else None
    options = CheckOptions(
        session.device, arguments.seed, timed, arguments.compile, arguments.cold_l2, sanitize
    )._replace(trials=TrialOptions(tuple(arguments.skip), arguments.huge))
    with ExitStack() as stack:
        write, worker = stack.enter_context(writing(arguments.report)), session.worker
        stack.callback(worker.stop)
        focus = stack.enter_context(session.focusing())
        with redirect_stdout(sys.stderr):
            candidates = session.candidates(arguments.limit, arguments.compare_to, focus)
            builds = list(map(try_building, candidates))
        if sanitizer:
            # Torch's allocator would hide an overrun inside its large blocks.
            wrapper = [str(sanitizer), *SANITIZER_OPTIONS]
            worker = session.wrapped_worker(wrapper, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        stack.enter_context(session.holding_gpu(worker))
        environment = session.describe(options, arguments.compare_to)
        if baseline:
            baseline.require_comparable(environment)
        reporter, unwritten = Reporter(environment, write, as_json=arguments.json), 0
        for candidate, built in zip(candidates, builds, strict=True):
            for case, measured in rows_of(candidate, built, worker, options):
                row = baseline.compare(measured) if baseline else measured
                selection = _selecting(case, candidate, arguments, is_trace=not session.project)
                reporter.add(session.reproducing(row, ["verify"], selection))
                if arguments.traces:
                    traced = arguments.traces, environment, row, case.workload, candidate.author
                    unwritten += not write_evaluation(*traced)
    if any("timings" in row for row in reporter.rows):
        reporter.print_text(f"\n{table.table(environment, reporter.rows)}")
    reporter.print_summary(options.trials)
    if unwritten:
        cause = "Trace has no status for a bad workload, an inconclusive check or an untimed pass"
        warn(f"{unwritten} rows have no evaluation: {cause}", "no-evaluation")
    if arguments.chart:
        write_chart(arguments.chart, environment, reporter.rows)
    if baseline:
        baseline.require_matched()
    return reporter.exit_status


def _selecting(case: Case, candidate: Candidate, given: Namespace, *, is_trace: bool) -> list[str]:
    flags = [f"--workload={case.workload.definition.name}/{case.workload.uuid}"]
    flags += [f"--solution={candidate.name}"] * is_trace + ["--sanitize"] * given.sanitize
    flags += [f"--capture-root={given.capture_root}"] * bool(given.capture_root)
    return flags + ["--compare-to=capture"] * (given.compare_to == "capture")


def profile_folder(arguments: Namespace) -> int:
    settings = _settings(with_lines=True)
    session, output = _FolderSession(arguments, "cuda", settings), arguments.output.absolute()
    ncu = find_instrument("ncu", settings)
    if output.suffix != ".ncu-rep":
        raise KilnError(f"--output is {arguments.output}; end it in .ncu-rep", "usage")
    require_writable(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    # Only a new report may be shown, and a failure must leave the old one in place.
    partial = output.with_name(f".{os.getpid()}.ncu-rep")
    options = arguments.passed_on or ["--set=full"]
    # ncu would lock the clocks, for every user of the GPU, below those that `kiln bench` sees.
    if not any(option.startswith("--clock-control") for option in options):
        options = ["--clock-control=none", *options]
    # ncu expands % in that name.
    destination = str(partial).replace("%", "%%")
    with session.focusing() as focus:
        try:
            candidate = session.candidates(None, "reference", focus)[0]
        finally:
            session.worker.stop()
        wrapper = [str(ncu), *_NCU_OPTIONS, "-o", destination, *options]
        cause, log = _profile(session, candidate, wrapper)
        while focus and focus.learn():
            partial.unlink(missing_ok=True)
            cause, log = _profile(session, candidate, wrapper)
    if not partial.is_file():
        print(log, file=sys.stderr)
        raise KilnError(f"there is no profile: {cause}; see the output above", "tool-failed")
    partial.replace(output)
    print(capture([ncu, "--import", output], timeout=None))
    say(f"wrote {arguments.output}; ncu-ui shows it beside the source")
    return 0


def _profile(session: Session, candidate: Candidate, wrapper: list[str]) -> tuple[str, str]:
    """Return what to blame if ncu has written no report, and the log."""
    case, built = candidate.cases[0], candidate.build()
    say(f"profiling {candidate.name} on {case.workload.definition.name}/{case.workload.uuid}")
    worker = session.wrapped_worker(wrapper)
    with session.holding_gpu(worker):
        try:
            worker.call(
                CHECK, case, built, CheckOptions("cuda", session.arguments.seed, profile=True)
            )
            return "ncu saw no kernel, or could not profile it", worker.log + worker.finish()
        except KilnError as error:
            return str(error), worker.log


def find_instrument(name: str, settings: Settings) -> Path:
    """NVIDIA's sanitizer or profiler."""
    homes = [settings.variables.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
    folders = [f"{home}/bin" for home in homes if home]
    search = os.pathsep.join([*folders, os.environ.get("PATH", ""), f"{SYSTEM}/cuda/bin"])
    if not (found := shutil.which(name, path=search)):
        hint = f"install NVIDIA's whole toolkit, or conda-forge's {_CONDA_PACKAGES[name]}"
        raise KilnError(f"there is no {name} in CUDA_HOME or on PATH; {hint}", "tool-missing")
    return Path(found).absolute()


def _settings(*, with_lines: bool) -> Settings:
    settings = read_settings(os.environ)
    if with_lines and settings.profile != "debug":
        settings = read_settings({**os.environ, "KILN_LINEINFO": "1"})
    # A compiler beside it would disturb the times.
    return replace(settings, background=False)


def _check_options(arguments: Namespace, *, timed: bool) -> None:
    if arguments.sanitize and timed:
        raise KilnError("the sanitizer distorts times; use `kiln verify`", "usage")
    if arguments.sanitize and arguments.device == "cpu":
        raise KilnError("--sanitize checks GPU code; drop it or --device cpu", "usage")
    for name in _TIMING_OPTIONS:
        if getattr(arguments, name) and not timed:
            flag = f"--{name.replace('_', '-')}"
            raise KilnError(f"{flag} needs times; drop it or --validation-only", "usage")
    if arguments.focus and arguments.traces:
        raise KilnError("an evaluation is of a whole build; drop --focus or --traces", "usage")
    paths = [path.resolve() for path in (arguments.report, arguments.baseline) if path]
    if len(set(paths)) < len(paths):
        raise KilnError("--report would overwrite the baseline; name another file", "usage")
    if arguments.chart:
        require_chart(arguments.chart)


def _refuse_debug_settings(project: Project | None, settings: Settings) -> None:
    cause = "DEBUG is set" if settings.profile == "debug" else None
    flags = {name: settings.variables.get(name, "") for name in FLAG_VARIABLES}
    for section in (project.binding, *project.sections) if project else ():
        flags[f"[{section.title}]"] = " ".join((*section.cxx_flags, *section.cuda_flags))
    for place, text in flags.items():
        if flag := _DEBUG_FLAG.search(text):
            cause = f"{place} has {flag[1]}"
    if cause:
        problem = f"{cause}, and a debug build is not timed; remove that, or use `kiln verify`"
        raise KilnError(problem, "debug-build")
