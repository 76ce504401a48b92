"""Find each kernel's body in a preprocessed source, so that code can be put around it."""

import re
from collections.abc import Iterator

from kernel_kiln.cxx.lexer import COMMENT_OR_LITERAL

_KERNEL = re.compile(r"__attribute__\s*\(\(\s*global\s*\)\)")
_PUNCTUATION = re.compile(rf"{COMMENT_OR_LITERAL.pattern} | [(){{}};]", COMMENT_OR_LITERAL.flags)
# FNV-1a. It tells the instances of a template apart, since their names hold its arguments.
_HASH_FUNCTION = """\
constexpr __attribute__((device)) unsigned kiln_name_hash(const char* name) { \
  unsigned hash = 2166136261u; \
  for (; *name; ++name) hash = (hash ^ (unsigned char)*name) * 16777619u; \
  return hash ^ (hash >> 15); \
}
"""
# A constant expression in a kernel's body, once `split_start`'s text comes first.
OWN_HASH = "::kiln_name_hash(__PRETTY_FUNCTION__)"


def split_start(preprocessed: str) -> tuple[str, str]:
    """Return the first line with the hash's definition after it, and all the rest."""
    first_marker, _, text = preprocessed.partition("\n")
    return f"{first_marker}\n{_HASH_FUNCTION}", text


def body_starts(text: str) -> list[int]:
    """The offsets after each `{`. A kernel that is missed is always compiled, which costs time."""
    return sorted(set(_body_starts(text)))


def body_end(text: str, start: int) -> int | None:
    """The offset of its `}`."""
    depth = 0
    for token in _PUNCTUATION.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth < 0:
            return token.start()
    return None


def _body_starts(text: str) -> Iterator[int]:
    for kernel in _KERNEL.finditer(text):
        line_start = text.rfind("\n", 0, kernel.start()) + 1
        # A macro may have put a kernel's text into a string, and more code would change that.
        if '"' in COMMENT_OR_LITERAL.sub("", text[line_start : kernel.start()]):
            continue
        depth = 0
        for token in _PUNCTUATION.finditer(text, kernel.end()):
            depth += (token[0] == "(") - (token[0] == ")")
            if depth == 0 and token[0] == "{":
                yield token.end()
            if depth < 0 or (depth == 0 and token[0] in "{;"):
                break
