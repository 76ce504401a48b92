"""Which commit a release was made from."""

from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln import __version__
from kernel_kiln.project.patterns import BUILD_OUTPUTS
from kernel_kiln.util import KilnError
from kernel_kiln.util.process import capture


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
    return GitSource(commit, bool(changed or untracked_files(root)))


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
