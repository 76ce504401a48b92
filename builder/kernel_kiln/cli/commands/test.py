"""`kiln test`: build, and run pytest on that build; once, or on each save."""

import argparse
import importlib.util
import os
import shlex
import signal
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.local_build import build_dependencies, buildable, dependency_tree, own_overrides
from kernel_kiln.project.files import HEADER_SUFFIXES, list_files, package_files
from kernel_kiln.project.model import LANGUAGES, Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings, read_settings
from kernel_kiln.testing import ABORT_EXPLAINED, ACTIVITY_VARIABLE, ALLOW_HUB, PLUGIN
from kernel_kiln.testing.devices import backend_to_test
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.util import Diagnostic, KilnError, diagnostic_of, process, say, show
from kernel_kiln.variant.local_kernels import join_overrides

_POLL_SECONDS = 0.2
_WATCHED = (*HEADER_SUFFIXES, *LANGUAGES, ".py", ".toml", "CMakeLists.txt")
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


def test(arguments: argparse.Namespace) -> int:
    if arguments.dir.is_file():
        fix = f"to test one file, put -- before {arguments.dir}"
        raise KilnError(f"DIR is a kernel's folder; {fix}", "usage")
    root, settings = read_project(arguments.dir).root, read_settings(os.environ)
    if importlib.util.find_spec("pytest") is None:
        install = pip_install("pytest", "kernels")
        raise KilnError(f"pytest is not installed; run `{install}`", "missing-package")
    if not arguments.watch:
        return _build_and_test(root, settings, arguments.passed_on)
    roots = [root]
    while True:
        # A dependency stays watched while a mistake in its build.toml hides it.
        with suppress(KilnError, OSError):
            dependencies = _projects_to_build(read_project(root), arguments.passed_on)
            roots = list(dict.fromkeys([*roots, *(each.root for each in dependencies)]))
        # Taken first, so that a save during the run starts another.
        seen = list(map(_snapshot, roots))
        try:
            _build_and_test(root, settings, arguments.passed_on)
        except (KilnError, OSError) as error:
            show(diagnostic_of(error))
        say("watching for changes; Ctrl-C stops")
        while list(map(_snapshot, roots)) == seen:
            time.sleep(_POLL_SECONDS)
        # An editor may save in several steps.
        time.sleep(_POLL_SECONDS)


def _build_and_test(root: Path, settings: Settings, pytest_arguments: list[str]) -> int:
    project = read_project(root)
    # The plugin adds the siblings.
    env = {**os.environ, "LOCAL_KERNELS": join_overrides(own_overrides(project))}
    if dependencies := _projects_to_build(project, pytest_arguments):
        build_dependencies(dependencies, settings, backend_to_test(project))
    build_kernel(root, settings)
    pytest = [sys.executable, "-m", "pytest", "-p", PLUGIN]
    with tempfile.NamedTemporaryFile(prefix="kiln-test-") as activity_file:
        env[ACTIVITY_VARIABLE] = activity_file.name
        # No time limit: a test may be waiting in a debugger.
        command = [*pytest, *pytest_arguments]
        status = process.run(command, timeout=None, output="shown", cwd=root, env=env).status
        activity = os.fsdecode(activity_file.readline()).rstrip("\n").removeprefix(f"{root}/")
    if activity == ABORT_EXPLAINED:
        return 1
    if -status in _CRASHES:
        again = [*pytest, "-s", activity] if activity else [*command, "-s"]
        show(_crash(signal.Signals(-status), activity, again, root))
    return process.shell_status(status)


def _crash(cause: signal.Signals, test_name: str, command: list[str], root: Path) -> Diagnostic:
    details = [
        f"To find the line, run these in {root}:",
        "  python setup.py build_kernel --debug",
        f"  gdb -ex run -ex backtrace --args {shlex.join(command)}",
        "A common cause is a write out of bounds, which `kiln verify` looks for.",
    ]
    place = f" in {test_name}" if test_name else ""
    return Diagnostic("test-crashed", f"pytest died of {cause.name}{place}", details=details)


def _projects_to_build(project: Project, pytest_arguments: list[str]) -> list[Project]:
    """The plugin reports the tree's errors, and checks the dependencies that are not built here."""
    if not any(project.kernel_depends.values()):
        return []
    options = [word for argument in pytest_arguments for word in argument.split("=", 1)]
    from_hub = [repo_id for option, repo_id in pairwise(options) if option == ALLOW_HUB]
    return buildable(dependency_tree(project, backend_to_test(project), from_hub))


def _snapshot(root: Path) -> dict[str, int]:
    listed: list[str] = []
    folders: list[str] = []
    with suppress(KilnError, OSError):
        project = read_project(root)
        for section in (project.binding, *project.sections):
            listed += section.src
            folders += section.include
        listed += map(str, package_files(project).values())
    times = {}
    for path in (*listed, *list_files(root, folders, _WATCHED)):
        with suppress(OSError):
            times[path] = (root / path).stat().st_ctime_ns
    return times
