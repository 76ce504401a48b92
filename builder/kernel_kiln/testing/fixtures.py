"""The `kernel` and `device` fixtures, which exist only in a run that tests kernels."""

from pathlib import Path
from types import ModuleType
from typing import Literal

import pytest

from kernel_kiln.testing.guard import Guard
from kernel_kiln.testing.machine import DEVICES, can_run
from kernel_kiln.testing.subject import Subject

GUARD = pytest.StashKey[Guard]()
SUBJECTS = pytest.StashKey[list[Subject]]()


def subject_at(config: pytest.Config, path: Path) -> Subject | None:
    subjects = config.stash[SUBJECTS]
    if len(subjects) == 1:
        return subjects[0]
    by_root = {subject.project.root: subject for subject in subjects}
    return next((by_root[root] for root in path.resolve().parents if root in by_root), None)


def _scope(fixture_name: str, config: pytest.Config) -> Literal["session", "module"]:
    return "session" if len(config.stash[SUBJECTS]) == 1 else "module"


@pytest.fixture(scope=_scope)
def kernel(request: pytest.FixtureRequest) -> ModuleType:
    """The local build, as `get_kernel` gives it."""
    return request.config.stash[GUARD].load(_subject_of(request))


@pytest.fixture(scope=_scope)
def device(request: pytest.FixtureRequest) -> str:
    """The device of the variant under test, such as "cuda" or "cpu"."""
    backend = _subject_of(request).backend
    if not can_run(backend):
        pytest.skip(f"the {backend} variant needs a GPU, and Torch finds none")
    return DEVICES.get(backend, backend)


def _subject_of(request: pytest.FixtureRequest) -> Subject:
    if subject := subject_at(request.config, request.node.path):
        return subject
    pytest.fail(f"kiln: {request.node.path} is in no kernel's folder; move it", pytrace=False)
