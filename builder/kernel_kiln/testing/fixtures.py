"""The `kernel` and `device` fixtures, which exist only in a run that tests kernels."""

from pathlib import Path
from types import ModuleType
from typing import Literal

import pytest

from kernel_kiln.testing import message_of
from kernel_kiln.testing.devices import DEVICES, can_run
from kernel_kiln.testing.guard import Guard
from kernel_kiln.testing.kernel_under_test import KernelUnderTest
from kernel_kiln.util import KilnError

GUARD = pytest.StashKey[Guard]()
KERNELS = pytest.StashKey[list[KernelUnderTest]]()


def kernel_at(config: pytest.Config, path: Path) -> KernelUnderTest | None:
    all_tested = config.stash[KERNELS]
    if len(all_tested) == 1:
        return all_tested[0]
    by_root = {tested.project.root: tested for tested in all_tested}
    return next((by_root[root] for root in path.resolve().parents if root in by_root), None)


def _scope(fixture_name: str, config: pytest.Config) -> Literal["session", "module"]:
    return "session" if len(config.stash[KERNELS]) == 1 else "module"


@pytest.fixture(scope=_scope)
def kernel(request: pytest.FixtureRequest) -> ModuleType:
    """The local build, as `get_kernel` gives it."""
    return request.config.stash[GUARD].load(_kernel_of(request))


@pytest.fixture(scope=_scope)
def device(request: pytest.FixtureRequest) -> str:
    """The device of the variant under test, such as "cuda" or "cpu"."""
    backend = _kernel_of(request).backend
    if not can_run(backend):
        pytest.skip(f"the {backend} variant needs a GPU, and Torch finds none")
    return DEVICES.get(backend, backend)


def _kernel_of(request: pytest.FixtureRequest) -> KernelUnderTest:
    if tested := kernel_at(request.config, request.node.path):
        return tested
    error = KilnError(f"{request.node.path} is in no kernel's folder; move it", "usage")
    pytest.fail(message_of(error), pytrace=False)
