"""Remove files without following links."""

import shutil
from pathlib import Path


def discard(path: Path) -> None:
    """Remove whatever has this name, but never what a link leads to."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
