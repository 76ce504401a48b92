"""The hooks of a run that tests kernels."""

import os
from collections.abc import Generator
from pathlib import Path

import pytest

from kernel_kiln.project.reader import read_project
from kernel_kiln.testing import fixtures
from kernel_kiln.testing.fixtures import GUARD, SUBJECTS, subject_at
from kernel_kiln.testing.guard import Guard, aliasable
from kernel_kiln.testing.needs import MARKERS, is_gpu_test, unmet_need
from kernel_kiln.testing.shadows import Shadows
from kernel_kiln.testing.strict import Strict, label_report
from kernel_kiln.testing.subject import Subject
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.variant.dependencies import with_dependencies
from kernel_kiln.variant.local_kernels import join_overrides, key_of, read_overrides


class Run:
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
        self._subjects = config.stash[SUBJECTS] = [Subject(p, siblings, allowed) for p in projects]
        self._guard = config.stash[GUARD] = Guard(self._subjects, allowed)
        aliased = [] if getattr(options, "kiln_no_alias", False) else aliasable(self._subjects)
        # First, so that the guard's finders are asked before this one.
        Shadows(projects, [subject.project for subject in aliased], patches).install(config)
        self._guard.install(patches, aliased)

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
                self._guard.require_loadable(subject.metadata(subject.variant()))
        except (KilnError, OSError) as error:
            raise pytest.UsageError(f"kiln: {error}") from None

    def pytest_report_header(self) -> list[str]:
        lines = []
        for subject in self._subjects:
            variant = subject.variant()
            lines.append(f"{subject.key} is {_shown(variant)} ({subject.metadata(variant)['id']})")
            for repo_id, dependency in subject.dependencies.items():
                origin = "a sibling folder" if dependency.is_sibling else "LOCAL_KERNELS"
                lines.append(f"the dependency {repo_id} is {dependency.place}, from {origin}")
        return [f"kiln: {line}" for line in dict.fromkeys(lines)]

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for warning in dict.fromkeys(text for each in self._subjects for text in each.warnings):
            terminalreporter.line(f"kiln: warning: {warning}", yellow=True)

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
