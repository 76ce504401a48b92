"""The parts of a message that the checks of sources and of symbols share."""

import re
from collections.abc import Iterable
from contextlib import suppress

from kernel_kiln.project.files import list_files
from kernel_kiln.project.model import LANGUAGES, Project
from kernel_kiln.util import Diagnostic, plural


def definitions_found(found: int, expected: int) -> str:
    return f"{found} of {plural(expected, 'definition')} found"


def listing(title: str, problems: Iterable[Diagnostic]) -> str:
    errors_first = sorted(problems, key=lambda problem: not problem.is_error)
    return "\n  ".join([title, *(problem.labelled() for problem in errors_first)])


def unlisted_definitions(project: Project, names: Iterable[str]) -> dict[str, str]:
    """A line of detail for each name that a source missing from `build.toml` seems to define."""
    wanted, found = set(names), dict[str, str]()
    listed = {path for section in (project.binding, *project.sections) for path in section.src}
    paths = list_files(project.root, (), tuple(LANGUAGES)) if wanted else []
    for path in (path for path in paths if path not in listed):
        with suppress(OSError):
            text = (project.root / path).read_text(errors="replace")
            for name in wanted.intersection(re.findall(r"\b(\w+)\s*\([^;{}]*\)\s*\{", text)):
                found.setdefault(name, f"cause:    it is in {path}, which no section's src lists")
    return found
