"""Where Kiln's own files lie, in a checkout and in an installed wheel."""

import os
from collections.abc import Mapping
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "_share" if (PACKAGE / "_share").is_dir() else PACKAGE.parents[1]
CMAKE = ROOT / "builder" / "cmake"
NIX = ROOT / "builder" / "nix"
TEMPLATES = ROOT / "templates"


def cache_folder(environment: Mapping[str, str]) -> Path:
    home = environment.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "kiln")
