"""Look for a missing function in the sources that `build.toml` forgot."""

import re
from collections.abc import Iterable
from contextlib import suppress

from kernel_kiln.project.files import list_files
from kernel_kiln.project.model import LANGUAGES, Project


def unlisted_definitions(project: Project, names: Iterable[str]) -> dict[str, str]:
    """A line of detail for each name that such a source seems to define."""
    wanted, found = set(names), dict[str, str]()
    listed = {path for section in (project.binding, *project.sections) for path in section.src}
    paths = list_files(project.root, (), tuple(LANGUAGES)) if wanted else []
    for path in (path for path in paths if path not in listed):
        with suppress(OSError):
            text = (project.root / path).read_text(errors="replace")
            for name in wanted.intersection(re.findall(r"\b(\w+)\s*\([^;{}]*\)\s*\{", text)):
                found.setdefault(name, f"cause:    it is in {path}, which no section's src lists")
    return found
