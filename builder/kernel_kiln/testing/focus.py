"""Under `kiln test --focus`, keep a run that met a missing kernel from showing any verdict."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_OUTCOME: Any = "postponed"


class FocusHooks:
    """Later tests still run, so that one build can add the kernels of them all."""

    def __init__(self, log: Path) -> None:
        self._log, self._offset, self._has_missed = log, 0, False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        is_postponed = self._is_void() and (call.when == "call" or call.excinfo is not None)
        if is_postponed:
            # Or --pdb would stop here.
            call.excinfo = None
        report = yield
        if is_postponed:
            # Neither passed nor failed, so that -x goes on and --lf remembers what it did.
            report.outcome, report.longrepr = _OUTCOME, None
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return (_OUTCOME, "-", "POSTPONED") if report.outcome == _OUTCOME else None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_void():
            session.config.option.no_summary = True

    def _is_void(self) -> bool:
        if not self._has_missed:
            with self._log.open("rb") as log:
                log.seek(self._offset)
                self._has_missed = any(line.startswith(b"missed ") for line in log)
                self._offset = log.tell()
        return self._has_missed
