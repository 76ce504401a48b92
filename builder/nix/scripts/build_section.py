"""Compile one section, and keep its objects with the records of what they were made from."""

import re
import subprocess
import sys

from derivation import out, spec
from workspace import Workspace

# In the words of the compiler, Kiln, CMake and Ninja.
_MISSING_FILE = re.compile(
    r"No such file or directory|there is no file|CMake could not configure|no known rule to make it"
)


def main() -> None:
    section = spec()
    workspace = Workspace(section)
    out().mkdir()
    command = [workspace.python, "-P", "-m", "kernel_kiln.cli.nix.section", section["title"], out()]
    lacks_file = False
    with subprocess.Popen(
        command, cwd=workspace.root, env=workspace.env, stderr=subprocess.PIPE, errors="replace"
    ) as build:
        for line in build.stderr or ():
            lacks_file |= bool(_MISSING_FILE.search(line))
            print(line, end="", file=sys.stderr, flush=True)
    if build.returncode != 0 and not lacks_file:
        sys.exit(1)
    if build.returncode != 0:
        print(f"kiln: {section['title']} is left to the last step, which has all the files")


if __name__ == "__main__":
    main()
