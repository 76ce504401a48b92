"""Read the output of `-E`, in which line markers say where each piece came from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE_MARKER = re.compile(r'\n# (?P<line>\d+) "(?P<path>.*)".*')


class Piece(NamedTuple):
    # Compilers also use names that are not those of files, such as <built-in>.
    path: str
    first_line: int
    # Where its marker starts in the whole text.
    offset: int
    text: str


def pieces(text: str) -> Iterator[Piece]:
    # Searching for a line break is much quicker than searching for `^`.
    markers = list(_LINE_MARKER.finditer(f"\n{text}"))
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    for marker, end in zip(markers, ends, strict=False):
        yield Piece(marker["path"], int(marker["line"]), marker.start(), text[marker.end() : end])


def final_macros(text: str) -> dict[str, str]:
    """The last `#define` or `#undef` of each macro, which `-dD` leaves in the text."""
    directives = re.findall(r"\n#(define|undef) (\w+)(.*)", text)
    return {name: f"{action}{value}" for action, name, value in directives}
