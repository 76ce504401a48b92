"""How a command that reports gives its answer: as text, or with `--json` as one object."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from kernel_kiln.util import Diagnostic, KilnError, diagnostic_of

FORMAT = 1


@dataclass
class Answer:
    """What a command found. `facts` become the keys of its JSON object."""

    facts: dict[str, Any]
    as_json: bool

    def tell(self, text: str) -> None:
        """Print text for people. With `--json`, print nothing."""
        if not self.as_json:
            write(text)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")


@contextmanager
def answering(arguments: argparse.Namespace, **facts: Any) -> Iterator[Answer]:
    """On an error, print the JSON with the facts so far and the error, and then raise it."""
    answer = Answer(facts, arguments.json)
    try:
        with stdout_on_stderr() if answer.as_json else nullcontext():
            yield answer
    except (KilnError, OSError) as error:
        _print_json(answer, diagnostic_of(error))
        raise
    _print_json(answer, None)


def _print_json(answer: Answer, error: Diagnostic | None) -> None:
    if answer.as_json:
        write(json.dumps({"format": FORMAT, **answer.facts, **outcome_of(error)}, indent=2))


def outcome_of(error: Diagnostic | None) -> dict[str, str | None]:
    return {"error": str(error) if error else None, "code": error.code if error else None}


def write(text: str) -> None:
    try:
        # A path need not be UTF-8.
        print(text.encode(errors="backslashreplace").decode(), flush=True)
    except BrokenPipeError:
        # `head` or a pager has seen enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@contextmanager
def stdout_on_stderr() -> Iterator[None]:
    """Redirect the file descriptor, since a build's child processes print too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
