"""What the scripts that Nix runs have in common."""

import json
import os
import shutil
import stat
import sys
import sysconfig
from pathlib import Path
from typing import Any, NoReturn


def spec() -> Any:
    return json.loads(Path(os.environ["specPath"]).read_text())


def out() -> Path:
    return Path(os.environ["out"])


def fail(message: str, code: str) -> NoReturn:
    """In the form of Kiln's own errors. Most of these scripts cannot import Kiln."""
    sys.exit(f"kiln: error: [{code}] {message}")


def site_packages(prefix: str | Path) -> Path:
    return Path(sysconfig.get_path("purelib", vars={"base": str(prefix)}))


def copy_writable(source: str | Path, target: Path) -> None:
    shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    # Only what was copied, since hundreds of folders may be merged into one target.
    copied = [target / path.relative_to(source) for path in Path(source).rglob("*")]
    for path in (target, *copied):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
