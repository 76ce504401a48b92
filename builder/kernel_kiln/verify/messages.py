"""What the parent process and a worker tell each other."""

from pathlib import Path
from typing import NamedTuple

from kernel_kiln.verify.model import Capture, Solution, Workload

# In a worker's folder: two named pipes, and the file that holds a request and then its reply.
REQUESTS, EVENTS, MESSAGE = "requests", "events", "message.pickle"


class TrialOptions(NamedTuple):
    # Some of TRIAL_KINDS.
    skipped: tuple[str, ...] = ()
    # Whether to try more than 2^31 elements.
    huge: bool = False


class CheckOptions(NamedTuple):
    device: str
    seed: int = 0
    timed: bool = False
    with_compile: bool = False
    cold_l2: bool = False
    # The sanitizer must see each tensor's true size.
    sanitize: bool = False
    profile: bool = False
    # The timed calls, by name, that a CUDA graph failed to capture.
    without_graph: frozenset[str] = frozenset()
    trials: TrialOptions = TrialOptions()


class BuiltProject(NamedTuple):
    # As `get_kernel` takes them.
    key: str
    version: int
    id: str


class BuiltSolution(NamedTuple):
    solution: Solution
    variant: Path
    id: str


Built = BuiltProject | BuiltSolution


class Case(NamedTuple):
    """A workload, and where its expected outputs come from. It gives one row of a report."""

    workload: Workload
    # Without one, the reference gives the expected outputs.
    capture: Capture | None = None
    # It is a `benchmark_` method in a script that was written for the `kernels` package.
    is_script: bool = False
