"""Wildcards in `src`, and what they skip. `nix/patterns.nix` finds at least the same files."""

import json
import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from kernel_kiln.util import STATE_FOLDER

# What builds leave at the top of a kernel's folder. nix/util.nix reads the same list.
BUILD_OUTPUTS: list[str] = json.loads(Path(__file__).with_name("build-outputs.json").read_text())
# Nix leaves these and the build outputs out, so a wildcard that entered them would differ there.
_SKIPPED_AT_THE_TOP = ("tests", "benchmarks", "docs")
GENERATED_FOLDER_MARKS = {"CMakeCache.txt", "pyvenv.cfg", "conda-meta", STATE_FOLDER}


def is_build_output(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in BUILD_OUTPUTS)


def is_pattern(root: Path, path: str) -> bool:
    """A file that really has such a name keeps the meaning that it has for kernel-builder."""
    has_wildcard = "*" in path or "?" in path
    return has_wildcard and not path.startswith("/") and not os.path.lexists(root / path)


def is_shared(path: str) -> bool:
    """Whether a normalised path leads out of the kernel's folder by its `..`."""
    return path.partition("/")[0] == ".."


def is_top(root: Path, folder: str) -> bool:
    """Whether a folder is a kernel's own, or lies above this one. Builds leave files in those."""
    is_above = set(folder.split("/")) <= {"", ".", ".."}
    return is_above or (is_shared(folder) and os.path.lexists(root / folder / "build.toml"))


def expand(root: Path, src: Iterable[str]) -> tuple[str, ...]:
    """A pattern that matches nothing stays, to be reported if its section is built."""
    paths: list[str] = []
    for path in map(os.path.normpath, src):
        found = matches(root, path) if is_pattern(root, path) else []
        paths += found or [path]
    # `../kernel/a.cpp` is the same source as `a.cpp`.
    return tuple(os.path.relpath(root / path, root) if is_shared(path) else path for path in paths)


def matches(root: Path, pattern: str) -> list[str]:
    """Broken links match too, to be reported. In Nix, a link out of the repository is broken."""
    parts = pattern.split("/")
    if parts[-1] == "**":
        parts.append("*")
    # A set at each step, so that a run of `**` cannot multiply the work.
    found, broken = {""}, set[str]()
    for part in parts:
        found = {path for folder in found for path in _step(root, folder, part)}
        broken |= {path for path in found if not os.path.exists(root / path)}  # noqa: PTH110
        found -= broken
    return sorted(broken | {path for path in found if os.path.isfile(root / path)})  # noqa: PTH113


def _step(root: Path, folder: str, part: str) -> Iterator[str]:
    if part == "**":
        yield folder
        for path, entry in _visible(root, folder):
            # Links can form loops.
            if entry.is_dir(follow_symlinks=False):
                yield from _step(root, path, part)
    elif "*" in part or "?" in part:
        literal_brackets = part.replace("[", "[[]")
        entries = _visible(root, folder)
        yield from (path for path, entry in entries if fnmatchcase(entry.name, literal_brackets))
    elif os.path.lexists(root / folder / part):
        yield f"{folder}/{part}".lstrip("/")


def _visible(root: Path, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    try:
        entries = list(os.scandir(root / folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    at_top = is_top(root, folder)
    for entry in entries:
        if entry.name.startswith((".", "__pycache__")):
            continue
        if at_top and (entry.name in _SKIPPED_AT_THE_TOP or is_build_output(entry.name)):
            continue
        marks = (f"{entry.path}/{mark}" for mark in GENERATED_FOLDER_MARKS)
        if not (entry.is_dir() and any(map(os.path.lexists, marks))):
            yield f"{folder}/{entry.name}".lstrip("/"), entry
