"""What the audits ask for, and what they report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from kernel_kiln.util.console import plural, say
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Version

# These depend on the toolchain alone, and only a pinned one is sure to pass them.
TOOLCHAIN_AUDITS = ("manylinux", "paths")
# What these find short of a fault will fail for some user. The others' notes may be harmless.
_WARNING = ("archive", "imports")


class Policy(NamedTuple):
    manylinux: str = "manylinux_2_28"
    python_abi: Version = Version(3, 9)
    # None takes it from each variant's name.
    torch_stable_abi: Version | None = None
    load: Literal["always", "if-possible", "never"] = "if-possible"
    # The ops that the sources name for any backend, if the sources are at hand.
    source_ops: frozenset[str] | None = None
    # Whether an op that this backend lacks is a fault.
    strict: bool = False
    # The project's folder, whose siblings may be its dependencies.
    root: Path | None = None


class Finding(NamedTuple):
    audit: str
    # A file of the variant, maybe with a line.
    place: str
    text: str
    # False for a warning, or something that could not be checked here.
    is_fault: bool = True

    def __str__(self) -> str:
        return f"[{self.audit}] {self.place}: {self.text}"


@dataclass
class Report:
    by_variant: dict[str, list[Finding]] = field(default_factory=dict)

    def enforce(self) -> None:
        for note in self.notes():
            say(note)
        if faults := self.faults():
            raise KilnError(faults)

    def faults(self) -> str:
        """All faults, under their variants' names, or nothing."""
        lines, count = [], 0
        for variant, findings in self.by_variant.items():
            if faults := [f"  {finding}" for finding in findings if finding.is_fault]:
                lines += [variant, *faults]
                count += len(faults)
        title = f"the audits found {plural(count, 'fault')}:"
        return "\n".join([title, *lines]) if count else ""

    def notes(self) -> list[str]:
        return [
            f"{'warning: ' * (finding.audit in _WARNING)}{variant}: {finding.text}"
            for variant, findings in self.by_variant.items()
            for finding in findings
            if not finding.is_fault
        ]
