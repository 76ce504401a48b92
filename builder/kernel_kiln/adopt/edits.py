"""Changes to a text that leave all the rest of it as it was."""

from collections.abc import Iterable
from typing import AnyStr, Generic, NamedTuple

# As Latin-1 reads it. C++ is kept in that encoding, which has a character for each byte.
BOM = "\xef\xbb\xbf"


class Edit(NamedTuple, Generic[AnyStr]):
    start: int
    end: int
    text: AnyStr


def applied(text: AnyStr, edits: Iterable[Edit[AnyStr]]) -> AnyStr:
    """The edits must not overlap."""
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


def removal(text: str, start: int, end: int) -> Edit[str]:
    """It takes the whole lines, if they hold nothing else."""
    first, last = text.rfind("\n", 0, start) + 1, text.find("\n", end) + 1
    if last and not (text[first:start] + text[end:last]).strip():
        return Edit(first, last, "")
    return Edit(start, end, "")
