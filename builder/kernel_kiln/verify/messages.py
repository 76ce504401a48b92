"""What the runner asks of a worker."""

from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.verify.trace.captures import Capture
from kernel_kiln.verify.model import Solution, Workload

# A project keeps there what a Trace folder keeps at its root.
PROJECT_DATA = "benchmarks"
REFERENCES = "references.py"


@dataclass(frozen=True)
class Method:
    device: str
    seed: int = 0
    timed: bool = False
    with_compile: bool = False
    cold_l2: bool = False
    # The sanitizer must see each tensor's true size.
    sanitize: bool = False
    profile: bool = False
    # The sides of this solution that no CUDA graph can hold.
    uncaptured: frozenset[str] = frozenset()


@dataclass(frozen=True)
class BuiltProject:
    # As `get_kernel` takes them.
    key: str
    version: int
    id: str


@dataclass(frozen=True)
class BuiltSolution:
    solution: Solution
    variant: Path
    id: str


@dataclass(frozen=True)
class Case:
    workload: Workload
    # Without one, the reference gives the expected outputs.
    capture: Capture | None = None
    # A `benchmark_` method of the class in the definition's file stands for all of it.
    is_script: bool = False
