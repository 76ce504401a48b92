"""The hooks and fixtures of a run that tests kernels."""

import os
from collections.abc import Generator
from pathlib import Path
from types import ModuleType
from typing import Literal

import pytest

from kernel_kiln.errors import KilnError
from kernel_kiln.project.reader import read_project
from kernel_kiln.testing.guard import Guard
from kernel_kiln.testing.machine import DEVICES, can_run
from kernel_kiln.testing.needs import MARKERS, is_gpu_test, unmet_need
from kernel_kiln.testing.overrides import complete_overrides
from kernel_kiln.testing.strict import Strict, label_report
from kernel_kiln.testing.subject import Subject

_SUBJECTS = pytest.StashKey[list[Subject]]()


def _scope(fixture_name: str, config: pytest.Config) -> Literal["session", "module"]:
    return "session" if len(config.stash[_SUBJECTS]) == 1 else "module"


class Run:
    def __init__(self, config: pytest.Config, roots: list[Path]) -> None:
        options = config.known_args_namespace
        allowed = getattr(options, "kiln_allow_hub", [])
        projects = [read_project(root) for root in roots]
        patches = pytest.MonkeyPatch()
        config.add_cleanup(patches.undo)
        patches.setenv("LOCAL_KERNELS", complete_overrides(projects))
        self._subjects = config.stash[_SUBJECTS] = [Subject(each, allowed) for each in projects]
        self._guard = Guard(self._subjects, allowed)
        self._guard.install(patches, alias=not getattr(options, "kiln_no_alias", False))

    def pytest_configure(self, config: pytest.Config) -> None:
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
        if (subject := self._subject_at(item.path)) and (reason := unmet_need(item, subject)):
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
        subject = self._subject_at(item.path)
        label_report(report, is_gpu_test(item), on_gpu=bool(subject and subject.on_gpu))
        return report

    @pytest.fixture(scope=_scope)
    def kernel(self, request: pytest.FixtureRequest) -> ModuleType:
        """The local build, as `get_kernel` gives it."""
        return self._guard.load(self._subject_of(request))

    @pytest.fixture(scope=_scope)
    def device(self, request: pytest.FixtureRequest) -> str:
        """The device of the variant under test, such as "cuda" or "cpu"."""
        subject = self._subject_of(request)
        if not can_run(subject.backend):
            pytest.skip(f"the {subject.backend} variant needs a GPU, and Torch finds none")
        return DEVICES.get(subject.backend, subject.backend)

    def _audit(self) -> None:
        with self._guard.stopping():
            self._guard.audit()

    def _subject_of(self, request: pytest.FixtureRequest) -> Subject:
        if subject := self._subject_at(request.node.path):
            return subject
        pytest.fail(f"kiln: {request.node.path} is in no kernel's folder; move it", pytrace=False)

    def _subject_at(self, path: Path) -> Subject | None:
        if len(self._subjects) == 1:
            return self._subjects[0]
        by_root = {subject.project.root: subject for subject in self._subjects}
        return next((by_root[root] for root in path.resolve().parents if root in by_root), None)


def _shown(variant: Path) -> str:
    return os.path.relpath(variant) if variant.is_relative_to(Path.cwd()) else str(variant)
