"""Make a shard: the preprocessed source, in which all but some kernels return at once.

The front end still sees every body, so each shard has the same symbols as the whole file. It is
the optimiser, which takes the time, that finds the other bodies dead.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from kernel_kiln.cxx.lexer import COMMENT_OR_LITERAL

# In the PTX of each kernel that a shard leaves to another.
LEFT_OUT = "// kiln: left out"

_KERNEL = re.compile(r"__attribute__\s*\(\(\s*global\s*\)\)")
_PUNCTUATION = re.compile(rf"{COMMENT_OR_LITERAL.pattern} | [(){{;]", COMMENT_OR_LITERAL.flags)
# FNV-1a. It tells the instances of a template apart, since their names hold its arguments.
_HASH = """\
constexpr __attribute__((device)) unsigned kiln_shard_hash(const char* name) { \
  unsigned hash = 2166136261u; \
  for (; *name; ++name) hash = (hash ^ (unsigned char)*name) * 16777619u; \
  return hash ^ (hash >> 15); \
}
"""
# A kernel that is kept must get no code from this, since even dead code can reorder its own.
# The variable is no constant, or the front end would drop the body and rename the file's strings.
_GUARD = """ \
if constexpr (::kiln_shard_hash(__PRETTY_FUNCTION__) % {count}u != {index}u) {{ \
  bool kiln_skips = true; \
  if (kiln_skips) {{ asm volatile("{mark}"); return; }} \
}}"""


class ShardableSource:
    def __init__(self, preprocessed: str) -> None:
        first_marker, _, text = preprocessed.partition("\n")
        self._start = f"{first_marker}\n{_HASH}"
        cuts = [0, *sorted(set(_body_starts(text))), len(text)]
        self._parts = [text[start:end] for start, end in pairwise(cuts)]

    def shard(self, index: int, count: int) -> str:
        guard = _GUARD.format(index=index, count=count, mark=LEFT_OUT)
        return self._start + guard.join(self._parts)


def _body_starts(text: str) -> Iterator[int]:
    """A kernel that is missed here is compiled by every shard, which costs only time."""
    for kernel in _KERNEL.finditer(text):
        line_start = text.rfind("\n", 0, kernel.start()) + 1
        # A macro may have put a kernel's text into a string, and a guard would change that.
        if '"' in COMMENT_OR_LITERAL.sub("", text[line_start : kernel.start()]):
            continue
        depth = 0
        for token in _PUNCTUATION.finditer(text, kernel.end()):
            depth += (token[0] == "(") - (token[0] == ")")
            if depth == 0 and token[0] == "{":
                yield token.end()
            if depth < 0 or (depth == 0 and token[0] in "{;"):
                break
