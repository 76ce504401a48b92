"""Find the kernels of a repository. `nix/kernel-folders.nix` finds the same ones."""

import os
from pathlib import Path

from kernel_kiln.project.patterns import GENERATED_FOLDER_MARKS, is_build_output

_SKIPPED = ("__pycache__", "benchmarks", "docs", "node_modules", "tests")


def kernels_below(top: Path) -> list[Path]:
    """Empty if `top` is a kernel itself. No kernel is looked for in another, or behind a link."""
    if os.path.lexists(top / "build.toml"):
        return []
    found = []
    for parent, folders, files in os.walk(top.resolve()):
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(".") or name in _SKIPPED or is_build_output(name))
            and not any(os.path.lexists(f"{parent}/{name}/{m}") for m in GENERATED_FOLDER_MARKS)
        ]
        if "build.toml" in files and _is_kernel(Path(parent), folders):
            found.append(Path(parent))
            folders.clear()
    return sorted(found)


def _is_kernel(folder: Path, subfolders: list[str]) -> bool:
    """Other tools have a build.toml too. A kernel's must count even when it has a mistake."""
    if any(name.endswith("-ext") for name in subfolders):
        return True
    file = folder / "build.toml"
    return os.access(file, os.R_OK) and b"[general]" in file.read_bytes()
