"""Messages for the person who is waiting. They go to standard error."""

import sys

from kernel_kiln.util.diagnostics import Diagnostic


def say(message: str) -> None:
    print(f"kiln: {message}", file=sys.stderr, flush=True)


def show(diagnostic: Diagnostic) -> None:
    say(diagnostic.labelled())


def warn(message: str, code: str) -> None:
    show(Diagnostic(code, message, is_error=False))


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def some_of(names: list[str], shown: int = 5) -> str:
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
