"""Compile one source, and keep its object with the record of what it was made from."""

import os
import shutil
from pathlib import Path
from typing import Any

from derivation import copy_writable, out, spec
from workspace import CACHE, REPOSITORY, Workspace

_PLACEHOLDER = "kiln did not expect this source to include this file"
# What a build prints when it lacks a file, which the whole kernel may have.
_MISSING_FILE = (
    _PLACEHOLDER,
    "No such file or directory",  # The compiler
    "file not found",  # The assembler
    "[missing-source]",  # Kiln
    "there is no file",  # Kiln, among the errors of build.toml
    "[bad-header-library]",  # Kiln, for a folder that has no header
    "[cmake-failed]",  # Kiln, after CMake's own error
    "no known rule to make it",  # Ninja
)
_DEVICE_CODE = CACHE / "device-code"


def lay_out(source: Any) -> None:
    """Copy the files that the source may read, and put a placeholder for every other header."""
    for tree in source["trees"]:
        copy_writable(tree, REPOSITORY)
    for name, copy in source["files"].items():
        (REPOSITORY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(copy, REPOSITORY / name)
    outline = os.fsdecode(Path(source["outline"]).read_bytes()).split("\n")
    for name in (*outline, *source["namesakes"]):
        # A folder's entry ends in a slash.
        (REPOSITORY / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not (REPOSITORY / name).exists():
            (REPOSITORY / name).write_text(f"#error {_PLACEHOLDER}\n")


def compile_source(workspace: Workspace, name: str) -> None:
    errors = workspace.errors_of("-P", "-m", "kernel_kiln.cli.nix.source", name, str(out()))
    if errors is not None:
        if not any(words in errors for words in _MISSING_FILE):
            workspace.stop()
        print(f"kiln: {name} is left to the last step, which has all the files")


if __name__ == "__main__":
    source = spec()
    lay_out(source)
    _DEVICE_CODE.mkdir(parents=True)
    if source["earlierDeviceCode"]:
        copy_writable(source["earlierDeviceCode"], _DEVICE_CODE)
    out().mkdir()
    compile_source(Workspace(source), source["file"])
    if source["isDeviceCode"]:
        shutil.copytree(_DEVICE_CODE, os.environ["deviceCode"])
