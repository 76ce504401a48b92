"""Whether the files that `src` lists exist, and have paths that any checkout can use."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kernel_kiln.platforms import BACKEND_TABLE
from kernel_kiln.project.config_file import Key, bad_value, shown
from kernel_kiln.project.patterns import is_pattern, matches
from kernel_kiln.project.validators import as_table, closest
from kernel_kiln.util import Diagnostic

BAD_LINK_HINT = "fix it (Nix cannot follow a link out of the repository)"
_DEFAULT_HINT = "fix or remove it"
# Comparing a name with every file of a very large folder would delay the report.
_NEIGHBOURS = 50


def source_errors(root: Path, section: Key, src: Iterable[Any]) -> Iterator[Diagnostic]:
    for index, written in enumerate(src):
        if not isinstance(written, str) or "\0" in written:
            continue
        key, path = (*section, "src", index), os.path.normpath(written)
        if path.startswith("/"):
            yield bad_value(key, f"{shown(path)} must be relative to the kernel's folder")
        elif is_pattern(root, path):
            yield from _pattern_errors(root, key, path)
        elif path.startswith(("-", "@")):
            yield _like_an_option(key, path)
        elif not os.path.isfile(root / path):  # noqa: PTH113 - pathlib raises on a long name
            yield _missing(key, f"there is no file {shown(path)}", _path_hint(root, path))


def document_source_errors(root: Path, document: dict[str, Any]) -> Iterator[Diagnostic]:
    """The same for a document that may be invalid, in the sections that Kiln compiles."""
    if "generate" in document:
        # Only a valid document can tell which of them a command has yet to write.
        return
    tables: dict[Key, Any] = {(name,): document.get(name) for name in ("torch", "tvm-ffi")}
    for name, table in as_table(document.get("kernel")).items():
        kind = as_table(table).get("language", as_table(table).get("backend"))
        if str(kind).removeprefix("cpp-") in BACKEND_TABLE:
            tables["kernel", name] = table
    for key, table in tables.items():
        if isinstance(as_table(table).get("src"), list):
            yield from source_errors(root, key, table["src"])


def _pattern_errors(root: Path, key: Key, pattern: str) -> Iterator[Diagnostic]:
    found = matches(root, pattern)
    if not found:
        # Try `**/` after the leading folders that have no wildcard.
        deeper = re.sub(r"^([^*?]*/)?", r"\1**/", pattern, count=1)
        hint = f"did you mean {deeper!r}?" if matches(root, deeper) else _DEFAULT_HINT
        yield _missing(key, f"no file matches {shown(pattern)}", hint)
    for path in found:
        if path.startswith(("-", "@")):
            yield _like_an_option(key, path)
        elif not os.path.exists(root / path):  # noqa: PTH110
            message = f"{shown(pattern)} meets {shown(path)}, which links to nothing"
            yield _missing(key, message, BAD_LINK_HINT)


def _missing(key: Key, message: str, hint: str) -> Diagnostic:
    return Diagnostic("missing-source", message, hint=hint, key=key)


def _like_an_option(key: Key, path: str) -> Diagnostic:
    return bad_value(key, f"a compiler would take {shown(path)} for an option; rename it")


def _path_hint(root: Path, path: str) -> str:
    """Suggest the file that has the nearest name in each part of `path`."""
    if "\\" in path:
        return "write / between folders"
    found = Path()
    for part in path.split("/"):
        try:
            names = sorted(os.listdir(root / found))  # noqa: PTH208 - only names are needed
        except OSError:
            return _DEFAULT_HINT
        place = sum(name < part for name in names)
        near = names[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
        name = part if part in ("..", *names) else closest(part, near)
        if name is None:
            return _DEFAULT_HINT
        found /= name
    return f"did you mean {str(found)!r}?" if (root / found).is_file() else _DEFAULT_HINT
