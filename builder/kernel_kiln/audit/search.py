"""Search a file of any size."""

import re
from pathlib import Path

from kernel_kiln.project.data import BLOCK_SIZE

# Only this much of a longer match is sure to be returned.
_LONGEST_MATCH = 4096


def matches_in(path: Path, pattern: re.Pattern[bytes]) -> set[bytes]:
    found = set()
    with path.open("rb") as stream:
        window = stream.read(BLOCK_SIZE)
        while window:
            following = stream.read(BLOCK_SIZE)
            # A match that starts later may be cut short, and the next window holds it whole.
            limit = len(window) - _LONGEST_MATCH if following else len(window)
            searched = max(limit, 0)
            for match in pattern.finditer(window):
                if match.start() < limit:
                    found.add(match[0])
                    searched = max(searched, match.end())
            window = window[searched:] + following
    return found
