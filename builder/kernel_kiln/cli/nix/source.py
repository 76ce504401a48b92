"""What a Nix derivation runs for one source: `python -m kernel_kiln.cli.nix.source SOURCE OUT`."""

import os
import shutil
import sys
from pathlib import Path

from kernel_kiln.build import compile_alone
from kernel_kiln.cli.reporting import reported
from kernel_kiln.settings import read_settings

if __name__ == "__main__":
    source, out, root = sys.argv[1], Path(sys.argv[2]), Path.cwd()
    with reported():
        for path in compile_alone(root, read_settings(os.environ), source):
            copy = out / path.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
