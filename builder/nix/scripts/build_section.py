"""Compile one section, and keep its objects with the records of what they were made from."""

import subprocess
import sys

from derivation import out, spec
from workspace import Workspace

# What a build prints when it lacks a file, which may be outside this section.
_MISSING_FILE = (
    "No such file or directory",  # The compiler
    "[missing-source]",  # Kiln
    "there is no file",  # Kiln, among the errors of build.toml
    "[cmake-failed]",  # Kiln, after CMake's own error
    "no known rule to make it",  # Ninja
)


if __name__ == "__main__":
    section = spec()
    workspace = Workspace(section)
    out().mkdir()
    command = [workspace.python, "-P", "-m", "kernel_kiln.cli.nix.section", section["title"], out()]
    lacks_file = False
    with subprocess.Popen(
        command, cwd=workspace.root, env=workspace.env, stderr=subprocess.PIPE, errors="replace"
    ) as build:
        for line in build.stderr or ():
            lacks_file |= any(words in line for words in _MISSING_FILE)
            print(line, end="", file=sys.stderr, flush=True)
    if build.returncode != 0:
        if not lacks_file:
            sys.exit(1)
        print(f"kiln: {section['title']} is left to the last step, which has all the files")
