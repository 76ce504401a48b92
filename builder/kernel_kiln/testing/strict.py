"""`--kiln-strict`: fail a run that passes only because it skipped its GPU tests."""

import pytest

from kernel_kiln.testing import message_of
from kernel_kiln.util import KilnError

_LABEL = "kiln_gpu"


def label_report(report: pytest.TestReport, is_gpu_test: bool, *, on_gpu: bool) -> None:
    """Reports are all that the controller of pytest-xdist sees of a test."""
    setattr(report, _LABEL, [is_gpu_test, on_gpu])


class StrictMode:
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
