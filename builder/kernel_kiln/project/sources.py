"""Whether the files that `src` lists are there, and inside the kernel."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kernel_kiln.project.checks import closest
from kernel_kiln.project.faults import Fault, Key, shown
from kernel_kiln.project.patterns import is_pattern, matches

# Comparing a name with every file of a vast folder would delay the report.
_NEIGHBOURS = 50


def source_faults(root: Path, section: Key, src: Iterable[Any]) -> Iterator[Fault]:
    for index, written in enumerate(src):
        if not isinstance(written, str) or "\0" in written:
            continue
        key, path = (*section, "src", index), os.path.normpath(written)
        if path.startswith("/") or path.split("/")[0] == "..":
            yield Fault(key, f"{shown(path)} must lie inside the kernel's folder")
        elif is_pattern(root, path):
            yield from _pattern_faults(root, key, path)
        elif path.startswith(("-", "@")):
            yield _like_an_option(key, path)
        elif not os.path.isfile(root / path):  # noqa: PTH113 - pathlib raises on a long name
            yield Fault(key, f"there is no file {shown(path)}; {_mend(root, path)}")


def document_source_faults(root: Path, document: dict[str, Any]) -> Iterator[Fault]:
    """The same for a document with other faults, in the sections that Kiln compiles."""
    tables: dict[Key, Any] = {(name,): document.get(name) for name in ("torch", "tvm-ffi")}
    if isinstance(sections := document.get("kernel"), dict):
        for name, table in sections.items():
            kind = table.get("language", table.get("backend")) if isinstance(table, dict) else None
            if kind in ("cpu", "cuda", "cpp-cpu", "cpp-cuda"):
                tables["kernel", name] = table
    for key, table in tables.items():
        if isinstance(table, dict) and isinstance(table.get("src"), list):
            yield from source_faults(root, key, table["src"])


def _pattern_faults(root: Path, key: Key, pattern: str) -> Iterator[Fault]:
    found = matches(root, pattern)
    if not found:
        deeper = re.sub(r"^([^*?]*/)?", r"\1**/", pattern, count=1)
        mend = f"did you mean {deeper!r}?" if matches(root, deeper) else "mend or remove it"
        yield Fault(key, f"no file matches {shown(pattern)}; {mend}")
    for path in found:
        if path.startswith(("-", "@")):
            yield _like_an_option(key, path)
        elif not os.path.exists(root / path):  # noqa: PTH110
            mend = "mend it (Nix cannot follow a link out of the kernel)"
            yield Fault(
                key, f"{shown(pattern)} meets {shown(path)}, which links to nothing; {mend}"
            )


def _like_an_option(key: Key, path: str) -> Fault:
    return Fault(key, f"a compiler would take {shown(path)} for an option; rename it")


def _mend(root: Path, path: str) -> str:
    if "\\" in path:
        return "write / between folders"
    found = ""
    for part in path.split("/"):
        try:
            names = sorted(os.listdir(root / found))  # noqa: PTH208 - only names are needed
        except OSError:
            return "mend or remove it"
        place = sum(name < part for name in names)
        near = names[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
        if not (name := part if part in names else closest(part, near)):
            return "mend or remove it"
        found += f"/{name}" if found else name
    return f"did you mean {found!r}?" if (root / found).is_file() else "mend or remove it"
