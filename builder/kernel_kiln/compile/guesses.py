"""Guess from its text how long a GPU source takes, until a compile has shown it."""

import re
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.cxx.includes import Include, IncludePath, includes_in
from kernel_kiln.cxx.lexer import without_comments
from kernel_kiln.plan.planner import Unit

# Each of these is a place where a kernel template is likely to get more instances.
_INSTANCES = re.compile(
    r"""\b \w* (?:SWITCH|DISPATCH|LAUNCH|CALL) \w* \s*\(  |  \bcase\b  |  <<<
      | \btemplate \s+ (?:void|__global__)\b""",
    re.VERBOSE,
)
_UNROLL = re.compile(r"\bunroll\b|_UNROLL\b")
_HEAVY_LIBRARIES = ("cutlass/", "cute/", "cub/", "thrust/")
# A vendored library has too many includes to follow for each of hundreds of sources.
_MOST_INCLUDES = 150
_LEAST_SECONDS, _MOST_SECONDS = 20, 600


class _File(NamedTuple):
    unrolled_loops: int
    instances: int
    includes: list[Include]


def guess_seconds(root: Path, unit: Unit) -> float:
    """Only the order of the results means much: unrolled code, made often, takes longest."""
    files: list[_File] = []

    def read(path: str) -> list[Include]:
        files.append(_read(path))
        return [each for each in files[-1].includes if not each.name.startswith(_HEAVY_LIBRARIES)]

    search = IncludePath(root / flag[2:] for flag in unit.flags if flag.startswith("-I"))
    for _ in islice(search.follow([str(root / unit.source)], read), _MOST_INCLUDES):
        pass
    work = (1 + sum(f.unrolled_loops for f in files)) * (1 + sum(f.instances for f in files))
    if any(each.name.startswith(_HEAVY_LIBRARIES) for file in files for each in file.includes):
        work *= 3
    # It nears the most, and never reaches it, so that the heaviest sources stay in order.
    return _LEAST_SECONDS + _MOST_SECONDS * work / (work + 5000)


@cache
def _read(path: str) -> _File:
    try:
        code = without_comments(Path(path).read_text(errors="replace"))
    except OSError:
        return _File(0, 0, [])
    return _File(len(_UNROLL.findall(code)), len(_INSTANCES.findall(code)), includes_in(code))
