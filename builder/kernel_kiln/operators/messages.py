"""What `kiln ops check` and its worker tell each other."""

from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.model import Tolerance

# The sources of samples, beside the names of dtypes.
OPINFO, SCRIPT = "opinfo", "script"


@dataclass(frozen=True)
class Job:
    root: Path
    operators: tuple[str, ...]
    device: str
    seed: int
    tolerance: Tolerance
    watermark: bool
    # The script's calls are kept there, so that they outlive a worker.
    scratch: Path


@dataclass(frozen=True)
class Survey:
    # The overloads of each folder in use, in the order in which folders claim them.
    folders: dict[str, list[str]]
    unimplemented: list[str]
    unused_files: list[str]
    # How many operators PyTorch has.
    operators: int


def nothing_implemented(root: Path) -> KilnError:
    if any(root.glob(f"{root.name}_implementation*.py")):
        return KilnError(f"{root} is one operator's folder; name {root.parent}, which holds them")
    return KilnError(
        f"{root} has no implementation; `kiln ops scaffold` makes an operator's folder, "
        "whose README.md says what to write"
    )
