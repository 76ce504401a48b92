"""What `kiln ops check` and its worker tell each other."""

from pathlib import Path
from typing import NamedTuple

from kernel_kiln.util import KilnError
from kernel_kiln.verify.messages import TrialOptions
from kernel_kiln.verify.model import Tolerance

# A source of samples is one of these, or the name of a dtype.
OPINFO, SCRIPT = "opinfo", "script"


class CheckJob(NamedTuple):
    root: Path
    operators: tuple[str, ...]
    device: str
    seed: int
    tolerance: Tolerance
    watermark: bool
    # The script's calls are kept there, so that they outlive a worker.
    scratch: Path
    trials: TrialOptions


class Survey(NamedTuple):
    # The overloads of each folder in use, in order of precedence.
    folders: dict[str, list[str]]
    unimplemented: list[str]
    unused_files: list[str]
    # How many operators PyTorch has.
    operators: int


def nothing_implemented(root: Path) -> KilnError:
    if any(root.glob(f"{root.name}_implementation*.py")):
        problem = f"{root} is one operator's folder; name {root.parent}, which holds them"
    else:
        problem = f"{root} has no implementation; see the README.md that `kiln ops scaffold` writes"
    return KilnError(problem, "bad-operator")
