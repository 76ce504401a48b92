"""Where Kiln's own files lie, in a checkout and in an installed wheel."""

import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "_share" if (PACKAGE / "_share").is_dir() else PACKAGE.parents[1]
CMAKE = ROOT / "builder" / "cmake"
NIX = ROOT / "builder" / "nix"
TEMPLATES = ROOT / "templates"


def interpreter() -> str:
    """One name for this Python, so that `kiln` and `python setup.py` share their configuration."""
    plain = Path(sys.executable).with_name("python")
    return str(plain) if plain.exists() and plain.samefile(sys.executable) else sys.executable
