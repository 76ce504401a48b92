"""Where Kiln's own files lie, in a checkout and in an installed wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "_share" if (PACKAGE / "_share").is_dir() else PACKAGE.parents[1]
CMAKE = ROOT / "builder" / "cmake"
NIX = ROOT / "builder" / "nix"
TEMPLATES = ROOT / "templates"
