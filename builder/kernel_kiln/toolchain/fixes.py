"""Errors of a toolchain, which a build and `kiln doctor` report, and commands that fix them."""

import shlex
import sys

from kernel_kiln.util import KilnError


class ToolchainError(KilnError):
    """Its code is the name of the doctor's check too."""


def pip_install(*words: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *words])


def export(variable: str, value: object) -> str:
    return f"export {variable}={shlex.quote(str(value))}"
