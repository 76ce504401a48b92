"""A `[generate.<name>]` table: which files its command reads, and which it writes."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.project.patterns import is_pattern, matches

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Generator:
    name: str
    command: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def writes(self, path: str) -> bool:
        """`path` need not exist, and may itself have wildcards."""
        return any(re.fullmatch(_as_regex(output), path) for output in self.outputs)

    def may_write(self, entry: str) -> bool:
        """Whether an entry of `src` may come to match one of its outputs."""
        folders = [re.split(r"[*?]", each)[0] for each in (entry, *self.outputs)]
        is_near = any(folders[0].startswith(f) or f.startswith(folders[0]) for f in folders[1:])
        return self.writes(entry) or (folders[0] != entry and is_near)

    def input_files(self, root: Path) -> list[str]:
        """The declared ones, and those that the command names."""
        found = set()
        for entry in self.inputs:
            if is_pattern(root, entry):
                found.update(matches(root, entry))
            elif (root / entry).is_dir():
                found.update(os.path.normpath(f"{entry}/{p}") for p in matches(root / entry, "**"))
            else:
                found.add(entry)
        words = [part for word in self.command for part in (word, word.partition("=")[2])]
        found.update(os.path.normpath(word) for word in words if not word.startswith("/"))
        files = (path for path in found if os.path.isfile(root / path))  # noqa: PTH113
        return sorted(path for path in files if not self.writes(path))


def _as_regex(pattern: str) -> str:
    parts = re.split(r"(\*\*/?|\*|\?)", pattern)
    return "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
