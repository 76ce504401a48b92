"""Changes to a text that leave all the rest of it as it was."""

from collections.abc import Iterable
from typing import NamedTuple


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes


def applied(text: bytes, edits: Iterable[Edit]) -> bytes:
    """The edits must not overlap."""
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text
