"""The stage that a worker is in, which decides its time limit and what a crash is blamed on."""

from collections.abc import Callable

# The kernel is not to blame for an error in these stages.
PREPARING, REFERENCE, COMPILING = "preparing", "the reference", "torch.compile"
LOADING, KERNEL, OPCHECK = "loading", "the kernel", "opcheck"
# A prefix. The name of a timed call follows.
CAPTURING = "capturing "
listeners: list[Callable[[str], None]] = []


def enter(stage: str) -> None:
    for listener in listeners:
        listener(stage)
