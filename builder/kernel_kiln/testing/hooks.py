"""The hooks of a run that tests kernels."""

import os
from collections.abc import Generator
from pathlib import Path

import pytest

from kernel_kiln.project.reader import read_project
from kernel_kiln.testing import fixtures, message_of
from kernel_kiln.testing.crashes import CrashReporter
from kernel_kiln.testing.fixtures import GUARD, KERNELS, kernel_at
from kernel_kiln.testing.focus import FocusHooks
from kernel_kiln.testing.guard import Guard
from kernel_kiln.testing.kernel_under_test import KernelUnderTest
from kernel_kiln.testing.markers import MARKERS, is_gpu_test, unmet_need
from kernel_kiln.testing.shadowing_modules import ShadowingModules
from kernel_kiln.util import Diagnostic, KilnError, focus
from kernel_kiln.variant.dependencies import with_dependencies
from kernel_kiln.variant.local_kernels import join_overrides, key_of, read_overrides

_LABEL = "kiln_gpu"


class KernelHooks:
    """Points LOCAL_KERNELS at the local builds, and checks each test against them."""

    def __init__(self, config: pytest.Config, roots: list[Path]) -> None:
        options = config.known_args_namespace
        allowed = getattr(options, "kiln_allow_hub", [])
        projects = [read_project(root) for root in roots]
        patches = pytest.MonkeyPatch()
        config.add_cleanup(patches.undo)
        named = {key_of(project): project.root / "build" for project in projects}
        named |= read_overrides(os.environ)
        # For every backend, since only importing Torch would tell which is under test.
        overrides = with_dependencies(projects, named, allowed)
        patches.setenv("LOCAL_KERNELS", join_overrides(overrides))
        siblings = overrides.keys() - named.keys()
        self._all_tested = [KernelUnderTest(project, siblings, allowed) for project in projects]
        config.stash[KERNELS] = self._all_tested
        self._guard = config.stash[GUARD] = Guard(self._all_tested, allowed)
        may_alias = not getattr(options, "kiln_no_alias", False)
        aliased = [tested for tested in self._all_tested if may_alias and tested.can_be_aliased]
        # First, so that the guard's finders are asked before this one.
        ShadowingModules(projects, [each.project for each in aliased], patches).install(config)
        self._guard.install(patches, aliased)
        config.pluginmanager.register(CrashReporter(config, patches))
        if log := os.environ.get(focus.LOG_VARIABLE):
            config.pluginmanager.register(FocusHooks(Path(log)))

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(fixtures)
        for marker in MARKERS:
            config.addinivalue_line("markers", marker)
        if config.getoption("kiln_strict") and not hasattr(config, "workerinput"):
            config.pluginmanager.register(StrictMode())

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        try:
            self._guard.loader()
            self._guard.check_loaded_kernels()
            for tested in self._all_tested:
                self._guard.require_loadable(tested.metadata(tested.variant()))
        except (KilnError, OSError) as error:
            raise pytest.UsageError(message_of(error)) from None

    def pytest_report_header(self) -> list[str]:
        lines = []
        for tested in self._all_tested:
            variant = tested.variant()
            lines.append(f"{tested.key} is {_shown(variant)} ({tested.metadata(variant)['id']})")
            for repo_id, dependency in tested.dependencies.items():
                origin = "a sibling folder" if dependency.is_sibling else "LOCAL_KERNELS"
                lines.append(f"the dependency {repo_id} is {dependency.place}, from {origin}")
        return [f"kiln: {line}" for line in dict.fromkeys(lines)]

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for text in dict.fromkeys(text for each in self._all_tested for text in each.warnings):
            warning = Diagnostic("dependency-version", text, is_error=False)
            terminalreporter.line(f"kiln: {warning.labelled()}", yellow=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._check()
        tested = kernel_at(item.config, item.path)
        if tested and (reason := unmet_need(item, tested)):
            item.add_marker(pytest.mark.skip(reason=reason))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        try:
            return (yield)
        finally:
            self._check()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._guard.error:
            # Unlike pytest.exit, this reaches the controller of pytest-xdist.
            item.session.shouldfail = self._guard.error.partition("\n")[0]
        tested = kernel_at(item.config, item.path)
        # Reports are all that the controller of pytest-xdist sees of a test.
        setattr(report, _LABEL, [is_gpu_test(item), bool(tested and tested.on_gpu)])
        return report

    def _check(self) -> None:
        with self._guard.stopping():
            self._guard.check_loaded_kernels()


class StrictMode:
    """`--kiln-strict`: fails a run that passes only because it skipped its GPU tests."""

    def __init__(self) -> None:
        self._gpu_tests: set[str] = set()
        self._ran_on_gpu: set[str] = set()
        self._has_failed = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_gpu_test, on_gpu = getattr(report, _LABEL, (False, False))
        if is_gpu_test:
            self._gpu_tests.add(report.nodeid)
        if on_gpu and report.when == "call" and not report.skipped:
            self._ran_on_gpu.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # In a suite that marks none, any test may be a GPU test.
        ran = self._ran_on_gpu & self._gpu_tests if self._gpu_tests else self._ran_on_gpu
        would_pass = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if would_pass and not ran and not session.config.getoption("collectonly"):
            self._has_failed = True
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._has_failed:
            fix = "`pytest -rs` gives the reasons for skips, and `kiln doctor` checks the machine"
            error = KilnError(f"--kiln-strict: no GPU test ran on a GPU; {fix}", "no-gpu-test")
            terminalreporter.line(message_of(error), red=True)


def _shown(variant: Path) -> str:
    return os.path.relpath(variant) if variant.is_relative_to(Path.cwd()) else str(variant)
