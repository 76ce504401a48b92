"""Errors and warnings, in the one form that every part of Kiln reports them."""

from collections.abc import Sequence
from typing import NamedTuple


class Diagnostic(NamedTuple):
    """One error or warning.

    `code` names its kind for programs and tests, and never changes. The other words may.
    """

    code: str
    message: str
    # A line for a shell that fixes it, and what the user can do otherwise.
    command: str | None = None
    hint: str | None = None
    is_error: bool = True
    # A file, with a line if that is known.
    place: str = ""
    # The function or op that it is about.
    subject: str = ""
    # The way to the value that it is about, in a TOML or JSON document.
    key: tuple[str | int, ...] = ()
    # Further lines, such as the declarations of a missing function.
    details: Sequence[str] = ()

    def as_warning(self) -> "Diagnostic":
        return self._replace(is_error=False)

    @property
    def text(self) -> str:
        """The message, and how to fix it."""
        fixes = []
        if self.command:
            fixes.append(f"run `{self.command}`")
        if self.hint:
            fixes.append(self.hint)
        return f"{self.message}; {', or '.join(fixes)}" if fixes else self.message

    def __str__(self) -> str:
        first_line = ": ".join(filter(None, [self.place, self.subject, self.text]))
        return "\n    ".join([first_line, *self.details])

    def labelled(self) -> str:
        """As the user sees it: `error: [code] place: message; fix`."""
        return f"{'error' if self.is_error else 'warning'}: [{self.code}] {self}"


class KilnError(Exception):
    """An error that the user can fix, and sees without a traceback.

    Its message names the cause and the fix.
    """

    def __init__(self, problem: "str | Diagnostic" = "", code: str = "failed") -> None:
        super().__init__(str(problem))
        self.diagnostic = Diagnostic(code, problem) if isinstance(problem, str) else problem


def diagnostic_of(error: KilnError | OSError) -> Diagnostic:
    return error.diagnostic if isinstance(error, KilnError) else Diagnostic("os-error", str(error))
