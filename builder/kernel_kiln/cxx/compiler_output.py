"""Read what gcc, clang and nvcc print."""

import re

COLOUR = r"\x1b\[[\d;]*[mK]"
ERROR_LINE = re.compile(
    rf"""
      (?P<line> :\d+ | \(\d+\) ) (?:{COLOUR})* :           # gcc's `:12:` or nvcc's `(12):`
      (?:{COLOUR}|[ ])+ (?:fatal[ ]|catastrophic[ ])? error
    | \bptxas[ ].* (?:error|fatal) [ ]+ :
    """,
    re.VERBOSE,
)
_KILLED = re.compile(r"Killed signal terminated|died due to signal 9|^Killed$", re.MULTILINE)


def was_killed(status: int, output: str) -> bool:
    """Whether the compiler got SIGKILL, which is how Linux deals with a lack of memory."""
    return status in (-9, 128 + 9) or (status != 0 and bool(_KILLED.search(output)))
