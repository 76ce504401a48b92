"""The stage that a worker is in, which decides its time limit and what a crash is blamed on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The kernel is not to blame for an error in these stages.
PREPARING, REFERENCE, COMPILING = "preparing", "the reference", "torch.compile"
LOADING, KERNEL, OPCHECK = "loading", "the kernel", "opcheck"
# A prefix. The name of a timed call follows.
CAPTURING = "capturing "
# A prefix too. The name of a trial and its inputs follow.
TRIAL = "the trial "
_entered = [PREPARING]
listeners: list[Callable[[str], None]] = []


def enter(stage: str) -> None:
    _entered[0] = stage
    for listener in listeners:
        listener(stage)


@contextmanager
def visiting(stage: str) -> Iterator[None]:
    before = _entered[0]
    enter(stage)
    yield
    enter(before)
