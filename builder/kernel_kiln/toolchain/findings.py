"""What is wrong with a toolchain, as both a build and `kiln doctor` tell it."""

import shlex
import sys
from typing import NamedTuple

from kernel_kiln.errors import KilnError


class Finding(NamedTuple):
    # A lasting name, for programs that read the doctor's JSON.
    check: str
    cause: str
    # A line for a shell that mends it, and what to do in its place.
    command: str | None = None
    advice: str | None = None
    is_fault: bool = True

    def as_warning(self) -> "Finding":
        return self._replace(is_fault=False)

    def __str__(self) -> str:
        mends = [f"run `{self.command}`" if self.command else None, self.advice]
        return "; ".join(filter(None, [self.cause, ", or ".join(filter(None, mends))]))


class ToolchainError(KilnError):
    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding


def pip_install(*words: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *words])


def export(variable: str, value: object) -> str:
    return f"export {variable}={shlex.quote(str(value))}"
