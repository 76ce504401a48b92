"""How a check ends, and how a worker tells which part of it is running."""

from collections.abc import Callable

from kernel_kiln.verify.report.rows import Correctness, Outcome, Status

# What goes wrong in these stages is no fault of the kernel.
PREPARING, REFERENCE, COMPILING = "preparing", "the reference", "torch.compile"
LOADING, SOLUTION, OPCHECK = "loading", "the kernel", "opcheck"
# A side's name follows.
CAPTURING = "capturing "
listeners: list[Callable[[str], None]] = []


class Failure(Exception):
    def __init__(
        self, status: Status, message: str, correctness: Correctness | None = None
    ) -> None:
        super().__init__(message)
        self.outcome = Outcome(status=status, message=message)
        if correctness:
            self.outcome["correctness"] = correctness


def enter(stage: str) -> None:
    for listener in listeners:
        listener(stage)


def headline(error: BaseException) -> str:
    first = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first}" if first else type(error).__name__
