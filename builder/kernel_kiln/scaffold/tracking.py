"""Tell git of new files. In a repository, Nix sees only those that git tracks."""

import shutil
from pathlib import Path

from kernel_kiln.util import KilnError, warn
from kernel_kiln.util.process import capture


def show_to_nix(root: Path, names: list[str], *, may_start_repository: bool = False) -> None:
    """Starting a repository spares Nix from copying every build folder too."""
    in_repository = any((folder / ".git").exists() for folder in (root / "_").resolve().parents)
    if not shutil.which("git") or not (in_repository or may_start_repository):
        return
    git = ["git", "--literal-pathspecs", "-C", str(root)]
    try:
        if not in_repository:
            capture([*git, "init", "--quiet"])
        capture([*git, "add", "--intent-to-add", "--", *names])
    except KilnError as error:
        warn(f"Nix sees only the files that git tracks, and {error}", "untracked-files")
