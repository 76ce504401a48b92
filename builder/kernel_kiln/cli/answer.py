"""How a command that reports gives its answer: as text, or with `--json` as one object."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from kernel_kiln.util.diagnostics import KilnError

FORMAT = 1


@dataclass
class Answer:
    facts: dict[str, Any]
    as_json: bool

    def tell(self, text: str) -> None:
        """Print what the facts say, unless they are to be printed themselves."""
        if not self.as_json:
            write(text)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")


@contextmanager
def answering(arguments: argparse.Namespace, **facts: Any) -> Iterator[Answer]:
    """An error goes its usual way, once the JSON has it too, beside the facts so far."""
    answer = Answer(facts, arguments.json)
    try:
        with stdout_on_stderr() if answer.as_json else nullcontext():
            yield answer
    except (KilnError, OSError) as error:
        _finish(answer, str(error))
        raise
    _finish(answer, None)


def _finish(answer: Answer, error: str | None) -> None:
    if answer.as_json:
        write(json.dumps({"format": FORMAT, **answer.facts, "error": error}, indent=2))


def write(text: str) -> None:
    try:
        # A path need not be UTF-8.
        print(text.encode(errors="backslashreplace").decode(), flush=True)
    except BrokenPipeError:
        # `head` or a pager has seen enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@contextmanager
def stdout_on_stderr() -> Iterator[None]:
    """By descriptor, since a build's child processes print too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
