"""Which commit a release was made from."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln import __version__
from kernel_kiln.project.patterns import BUILD_OUTPUTS
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import KilnError
from kernel_kiln.util.process import capture
from kernel_kiln.variant.shared_files import SharedFiles


class GitSource(NamedTuple):
    commit: str
    dirty: bool


def git_source(root: Path) -> GitSource | None:
    """None outside git, and before the first commit. A new file of the kernel counts as dirty."""
    try:
        commit = _git(root, "rev-parse", "--verify", "HEAD").strip()
        changed = _git(root, "status", "--porcelain", "--untracked-files=no")
    except KilnError:
        return None
    return GitSource(commit, bool(changed or untracked_files(root) or _shares_uncommitted(root)))


def repository_top(root: Path) -> Path | None:
    try:
        return (root / _git(root, "rev-parse", "--show-cdup").strip()).resolve()
    except KilnError:
        return None


def _shares_uncommitted(root: Path) -> bool:
    """Whether the kernel reads, from outside its folder, what no commit of its repository has."""
    try:
        project = read_project(root)
    except KilnError:
        return False
    shared, top = SharedFiles(project), repository_top(root) or project.root
    if not all(path.is_relative_to(top) for path in shared.needed):
        return True
    return bool(untracked_among(project.root, shared.contents))


def untracked_among(root: Path, paths: Collection[Path], with_ignored: bool = False) -> list[str]:
    """The files that git does not track at or below these real paths, as seen from `root`."""
    top = repository_top(root) if paths else None
    inside = {path for path in paths if top and path.is_relative_to(top)}
    if not (top and inside):
        return []
    # git compares each file with each pattern, so give it folders, though none with all kernels.
    starts = {path if root.is_relative_to(path.parent) else path.parent for path in inside}
    starts = {start for start in starts if starts.isdisjoint(start.parents)}
    command = ["--literal-pathspecs", "ls-files", "-z", "--others"]
    command += [] if with_ignored else ["--exclude-standard"]
    try:
        names = _git(top, *command, "--", *map(str, starts)).split("\0")[:-1]
    except KilnError:
        return []
    files = [top / name for name in names if "__pycache__" not in name]
    wanted = [file for file in files if file in inside or not inside.isdisjoint(file.parents)]
    return sorted(os.path.relpath(file, root) for file in wanted)


def untracked_files(root: Path) -> list[str]:
    skipped = [f":(exclude){pattern}" for pattern in (*BUILD_OUTPUTS, "*__pycache__*")]
    try:
        return _git(root, "ls-files", "--others", "--exclude-standard", ".", *skipped).splitlines()
    except KilnError:
        return []


def _git(root: Path, *arguments: str) -> str:
    return capture(["git", "--no-optional-locks", "-C", root, *arguments])


def provenance(source: GitSource) -> dict[str, Any]:
    """In the form that `kernels` reads, where the key for any builder is `kernel-builder`."""
    return {"kernel-builder": {"version": f"kiln {__version__}"}, "kernel": source._asdict()}
