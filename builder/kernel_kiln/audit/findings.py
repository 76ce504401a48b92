"""What the audits require, and what they found. A finding's code is the name of its audit."""

import sys
from pathlib import Path
from typing import Literal, NamedTuple

from kernel_kiln.util import Diagnostic, KilnError, Version, plural, say

# What these audits find will fail for some user, even if it is no error. It is shown as a warning.
# The other audits' lesser findings may be harmless, and are shown as plain notes.
_WARNING_AUDITS = ("archive", "imports", "layers")


class Policy(NamedTuple):
    """What a variant must meet, and what is known of its project."""

    manylinux: str = "manylinux_2_28"
    python_abi: Version = Version(3, 9)
    # If None, each variant's name gives it.
    torch_stable_abi: Version | None = None
    load: Literal["always", "if-possible", "never"] = "if-possible"
    # In seconds. Importing Torch from a cluster's file system can take minutes.
    load_timeout: float = 600
    # The ops that the sources name for any backend, if the sources are available.
    source_ops: frozenset[str] | None = None
    # Whether an op that this backend lacks is an error.
    strict: bool = False
    # Whether a layer that `kernelize` would refuse is an error.
    requires_layers: bool = False
    # The project's folder, whose siblings may be its dependencies.
    root: Path | None = None
    # The Python that loads the variants. Another than this one may run under an emulator.
    python: Path = Path(sys.executable)


class AuditResults(NamedTuple):
    """The findings for each variant, by its name. Their places are relative to the variant."""

    by_variant: dict[str, list[Diagnostic]]

    def enforce(self) -> None:
        """Print the notes and warnings, and raise one error that lists all errors."""
        for note in self.notes():
            say(note)
        lines, count = [], 0
        for variant, findings in self.by_variant.items():
            if errors := [f"  [{each.code}] {each}" for each in findings if each.is_error]:
                lines += [variant, *errors]
                count += len(errors)
        if count:
            title = f"the audits found {plural(count, 'error')}:"
            raise KilnError("\n".join([title, *lines]), "audit-failed")

    def notes(self) -> list[str]:
        lines = []
        for variant, findings in self.by_variant.items():
            for finding in (each for each in findings if not each.is_error):
                if finding.code in _WARNING_AUDITS:
                    lines.append(finding._replace(place=f"{variant}: {finding.place}").labelled())
                else:
                    lines.append(f"{variant}: {finding.text}")
        return lines
