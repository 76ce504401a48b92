"""The hooks of a run that tests kernels."""

import os
from collections.abc import Generator
from pathlib import Path

import pytest

from kernel_kiln.errors import KilnError
from kernel_kiln.project.reader import read_project
from kernel_kiln.testing import fixtures
from kernel_kiln.testing.fixtures import GUARD, SUBJECTS, subject_at
from kernel_kiln.testing.guard import Guard
from kernel_kiln.testing.needs import MARKERS, is_gpu_test, unmet_need
from kernel_kiln.testing.overrides import complete_overrides
from kernel_kiln.testing.strict import Strict, label_report
from kernel_kiln.testing.subject import Subject


class Run:
    def __init__(self, config: pytest.Config, roots: list[Path]) -> None:
        options = config.known_args_namespace
        allowed = getattr(options, "kiln_allow_hub", [])
        projects = [read_project(root) for root in roots]
        patches = pytest.MonkeyPatch()
        config.add_cleanup(patches.undo)
        patches.setenv("LOCAL_KERNELS", complete_overrides(projects))
        self._subjects = config.stash[SUBJECTS] = [Subject(each, allowed) for each in projects]
        self._guard = config.stash[GUARD] = Guard(self._subjects, allowed)
        self._guard.install(patches, alias=not getattr(options, "kiln_no_alias", False))

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(fixtures)
        for marker in MARKERS:
            config.addinivalue_line("markers", marker)
        if config.getoption("kiln_strict") and not hasattr(config, "workerinput"):
            config.pluginmanager.register(Strict())

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        try:
            self._guard.loader()
            self._guard.audit()
            for subject in self._subjects:
                subject.variant()
        except (KilnError, OSError) as error:
            raise pytest.UsageError(f"kiln: {error}") from None

    def pytest_report_header(self) -> list[str]:
        return [
            f"kiln: {subject.key} is {_shown(subject.variant())} "
            f"({subject.metadata(subject.variant())['id']})"
            for subject in self._subjects
        ]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._audit()
        subject = subject_at(item.config, item.path)
        if subject and (reason := unmet_need(item, subject)):
            item.add_marker(pytest.mark.skip(reason=reason))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        try:
            return (yield)
        finally:
            self._audit()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._guard.fault:
            # Unlike pytest.exit, this reaches the controller of pytest-xdist.
            item.session.shouldfail = self._guard.fault.partition("\n")[0]
        subject = subject_at(item.config, item.path)
        label_report(report, is_gpu_test(item), on_gpu=bool(subject and subject.on_gpu))
        return report

    def _audit(self) -> None:
        with self._guard.stopping():
            self._guard.audit()


def _shown(variant: Path) -> str:
    return os.path.relpath(variant) if variant.is_relative_to(Path.cwd()) else str(variant)
