"""Find pip for this Python, which may have been set up without one."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from kernel_kiln.util import KilnError

# Constraints are for what the user installs; a development shell sets one itself.
NO_CONSTRAINTS = {"PIP_CONSTRAINT": os.devnull}


def pip_import_path() -> str:
    """What to add to `sys.path` to import pip, if anything."""
    if importlib.util.find_spec("pip"):
        return ""
    # A virtual environment may have been made without pip; its base Python still bundles one.
    ensurepip = importlib.util.find_spec("ensurepip")
    if ensurepip and ensurepip.origin:
        for folder in (Path(ensurepip.origin).with_name("_bundled"), "/usr/share/python-wheels"):
            for wheel in Path(folder).glob("pip-*.whl"):
                return str(wheel)
    problem = f"{sys.executable} has no pip; install it (Debian: apt install python3-pip)"
    raise KilnError(problem, "tool-missing")


def pip_command() -> list[str]:
    try:
        wheel = pip_import_path()
    except KilnError:
        if program := shutil.which("pip3"):
            return [program]
        raise
    return [sys.executable, f"{wheel}/pip"] if wheel else [sys.executable, "-m", "pip"]
