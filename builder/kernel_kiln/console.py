"""Messages for the person who is waiting. They go to standard error."""

import sys


def say(message: str) -> None:
    print(f"kiln: {message}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def some_of(names: list[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + f" and {len(names) - shown} more" * (len(names) > shown)
