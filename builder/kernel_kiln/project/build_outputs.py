"""What builds leave at the top of a kernel's folder. nix/util.nix reads the same list."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

BUILD_OUTPUTS: list[str] = json.loads(Path(__file__).with_name("build-outputs.json").read_text())


def is_build_output(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in BUILD_OUTPUTS)
