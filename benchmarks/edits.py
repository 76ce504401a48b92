"""Find where an author would edit a kernel, and change the code there."""

import re
from dataclasses import dataclass
from pathlib import Path

from tools import Subject

_HOST_FUNCTION = r"\bTensor\b[^;{}#]*\)\s*\{"
_REGISTRATION = r"TORCH_LIBRARY\w*\([^)]*\)\s*\{"
DEVICE_FUNCTION = r"\b(?:__global__|GPU_LAMBDA)\b[^;{}#]*\{"


@dataclass(frozen=True)
class Edit:
    file: str
    opening: str
    # Or else it changes the line that an earlier edit added.
    adds_line: bool = True

    def apply(self, root: Path, number: int) -> None:
        """Add a line that no optimiser removes, at the start of a function."""
        path = root / self.file
        text = path.read_text()
        if not self.opening:
            path.write_text(f"{text}\nEDIT_{number} = {number}\n")
            return
        if not self.adds_line:
            path.write_text(re.sub(r"(edit_\d+ \+ )\d+;", rf"\g<1>{number};", text, count=1))
            return
        line = f"\n  volatile int edit_{number} = {number}; edit_{number} = edit_{number} + 1;"
        path.write_text(re.sub(self.opening, lambda found: found[0] + line, text, count=1))


def find_edits(subject: Subject) -> dict[str, Edit]:
    """A kernel's own sources are preferred to its binding."""
    listed = [path for section in reversed(subject.sections) for path in section.src]
    package = subject.project.package.relative_to(subject.project.root)
    places = {
        "C++ edit": ((".cpp", ".cc", ".cxx"), f"{_HOST_FUNCTION}|{_REGISTRATION}"),
        "host edit": ((".cu",), _HOST_FUNCTION),
        "device edit": ((".cu", ".cuh"), DEVICE_FUNCTION),
    }
    edits = {"Python edit": Edit(f"{package}/__init__.py", "")}
    for case, (suffixes, opening) in places.items():
        for path in listed:
            if path.endswith(suffixes) and re.search(opening, (subject.root / path).read_text()):
                edits.setdefault(case, Edit(path, opening))
    return edits
