"""Messages for the person who is waiting. They go to standard error."""

import sys


def say(message: str) -> None:
    print(f"kiln: {message}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
