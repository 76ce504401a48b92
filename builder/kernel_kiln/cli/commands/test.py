"""`kiln test`: build, and run pytest on that build; once, or on each save."""

import argparse
import importlib.util
import os
import shlex
import signal
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.build import build_kernel
from kernel_kiln.cli.answer import write
from kernel_kiln.cli.several.kernels import Kernels, Verdict
from kernel_kiln.focus import can_focus, focusing, suggest_focus
from kernel_kiln.local_build import build_dependencies, buildable, dependency_tree, own_overrides
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings, read_settings
from kernel_kiln.testing import ABORT_EXPLAINED, ACTIVITY_VARIABLE, ALLOW_HUB, PLUGIN
from kernel_kiln.testing.sanitizers import sanitizing
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.util import Diagnostic, KilnError, process, say, show
from kernel_kiln.variant.local_kernels import join_overrides, key_of
from kernel_kiln.watch.steps import Steps

# pytest's exit status.
_NO_TESTS = 5
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class _Outcome(NamedTuple):
    # As a shell reports it.
    status: int
    crash: Diagnostic | None = None


def test(arguments: argparse.Namespace) -> int:
    if arguments.dir.is_file():
        fix = f"to test one file, put -- before {arguments.dir}"
        raise KilnError(f"DIR is a kernel's folder; {fix}", "usage")
    kernels = Kernels.below(arguments.dir)
    root = kernels.top if kernels else read_project(arguments.dir).root
    flags = {"KILN_SANITIZE": arguments.sanitize} if arguments.sanitize else {}
    settings = read_settings(os.environ, flags)
    if importlib.util.find_spec("pytest") is None:
        install = pip_install("pytest", "kernels")
        raise KilnError(f"pytest is not installed; run `{install}`", "missing-package")
    settings = replace(settings, head_starts=arguments.watch and settings.background)
    choices = (settings, arguments.passed_on, arguments.focus)
    one_round = partial(_round, root, *choices)
    if kernels:
        one_round = partial(_round_of_all, kernels, *choices)
    if not arguments.watch:
        return Steps(root).run(one_round)
    from kernel_kiln.watch.watching import WatchingSteps

    WatchingSteps(root, kernels.roots if kernels else [root]).run(one_round)


def _round_of_all(
    kernels: Kernels,
    settings: Settings,
    pytest_arguments: list[str],
    is_focused: bool,
    steps: Steps,
) -> int:
    """Tests run one kernel at a time, since they may need all of a GPU."""
    from kernel_kiln.cli.several.pool import build_side_by_side

    kernels.forget(steps.changed_roots)
    kernels.forget(root for root in kernels.roots if _has_dependencies(root))
    kernels.skip_unbuilt(settings.backend)
    if len(kernels.remaining) > 1 and not is_focused:
        errors = steps.build(partial(build_side_by_side, kernels, _build_whole, settings))
        kernels.fail(errors)
        if errors:
            steps.note_failed_build()
    for root in kernels.remaining:
        write(f"== {kernels.name(root)}")
        with kernels.attempt(root):
            status = _round(root, settings, pytest_arguments, is_focused, steps)
            if status == _NO_TESTS:
                kernels.skip(root, "pytest found no test to run")
            elif status:
                raise KilnError(f"pytest ended with status {status}", "tests-failed")
            else:
                kernels.verdicts[root] = Verdict("ok")
    kernels.conclude()
    return 0


def _has_dependencies(root: Path) -> bool:
    try:
        return any(read_project(root).kernel_depends.values())
    except KilnError:
        return False


def _round(
    root: Path, settings: Settings, pytest_arguments: list[str], is_focused: bool, steps: Steps
) -> int:
    project = read_project(root)
    # The plugin adds the siblings.
    env = {**os.environ, "LOCAL_KERNELS": join_overrides(own_overrides(project))}
    _build_dependencies(project, settings, pytest_arguments, steps)
    if not (is_focused and can_focus(project, settings)):
        variants = steps.build(partial(_build_whole, root, settings))
        with sanitizing(variants, env) as env:
            return _status_of(_run_pytest(root, pytest_arguments, env, steps))
    with focusing(project, settings, pytest_arguments) as focus:
        overrides = own_overrides(project) | {key_of(project): focus.variants}
        env |= {"LOCAL_KERNELS": join_overrides(overrides), **focus.variables}
        while True:
            steps.build(focus.build)
            with sanitizing(list(focus.variants.iterdir()), env) as sanitized:
                outcome = _run_pytest(root, pytest_arguments, sanitized, steps)
            if not focus.learn():
                say(focus.summary())
                return _status_of(outcome)


def _build_whole(root: Path, settings: Settings) -> list[Path]:
    started = time.time()
    variants = build_kernel(root, settings)
    suggest_focus(root / settings.build_folder, started)
    return variants


def _build_dependencies(
    project: Project, settings: Settings, pytest_arguments: list[str], steps: Steps
) -> None:
    """The plugin reports the tree's errors, and checks the dependencies that are not built here."""
    if not any(project.kernel_depends.values()):
        return
    options = [word for argument in pytest_arguments for word in argument.split("=", 1)]
    from_hub = [repo_id for option, repo_id in pairwise(options) if option == ALLOW_HUB]
    backend = steps.backend_to_test(project)
    dependencies = buildable(dependency_tree(project, backend, from_hub))
    for dependency in dependencies:
        steps.depend_on(dependency.root)
    steps.build(partial(build_dependencies, dependencies, settings, backend))


def _run_pytest(root: Path, arguments: list[str], env: dict[str, str], steps: Steps) -> _Outcome:
    plugin = ["-p", PLUGIN]
    with tempfile.NamedTemporaryFile(prefix="kiln-test-") as activity_file:
        env = {**env, ACTIVITY_VARIABLE: activity_file.name}
        status = steps.pytest(root, [*plugin, *arguments], env)
        activity = os.fsdecode(activity_file.readline()).rstrip("\n").removeprefix(f"{root}/")
    if activity == ABORT_EXPLAINED:
        return _Outcome(1)
    crash = None
    if -status in _CRASHES:
        chosen = ["-s", activity] if activity else [*arguments, "-s"]
        again = [sys.executable, "-m", "pytest", *plugin, *chosen]
        crash = _crash(signal.Signals(-status), activity, again, root)
    return _Outcome(process.shell_status(status), crash)


def _status_of(outcome: _Outcome) -> int:
    if outcome.crash:
        show(outcome.crash)
    return outcome.status


def _crash(cause: signal.Signals, test_name: str, command: list[str], root: Path) -> Diagnostic:
    details = [
        f"To find the line, run these in {root}:",
        "  python setup.py build_kernel --debug",
        f"  gdb -ex run -ex backtrace --args {shlex.join(command)}",
        "A common cause is a write out of bounds, which `kiln verify` looks for.",
    ]
    place = f" in {test_name}" if test_name else ""
    return Diagnostic("test-crashed", f"pytest died of {cause.name}{place}", details=details)
