"""The outline of a C++ file: its code without what the compiler skips, and what it declares.

Texts keep their length, so an offset in one holds in all. It needs no compiler, and no parser that
some Pythons lack.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Literal, NamedTuple

from kernel_kiln.adopt.edits import BOM
from kernel_kiln.check.conditions import active_code
from kernel_kiln.cxx.lexer import blank, blank_comments, blank_literals

_NEVER_DEFINED = ("_WIN32", "_WIN64", "_MSC_VER", "__APPLE__", "USE_ROCM", "__HIP_PLATFORM_AMD__")
_BRACKET = re.compile(r"[(\[{}\])]")
_SCOPE = re.compile(r"\b(?:namespace\b\s*(?P<name>[\w:]*)|extern)\s*$")
# What may stand before a declaration's name, and has parentheses of its own.
_ATTRIBUTE = re.compile(
    r"""(?x) \[\[ .*? \]\] | \b(public|private|protected)\s*:(?!:)
      | \b(__\w+__|__declspec|alignas|decltype|[A-Z][A-Z0-9_]{2,})
        \s* \( ([^()] | \([^()]*\))* \) (?=\s*\w)"""
)
_CLASS = re.compile(r"\b(struct|class|union|enum)\s+(class\s+)?([A-Z_]+\s+(?=\w))?(?P<name>\w+)")
_NAMED = re.compile(r"(?P<qualifier>(\w+\s*::\s*)*)(?P<name>\w+)\s*(<[^()]*>)?\s*(\[.*\])?\s*$")


class Declaration(NamedTuple):
    """Something that is declared outside functions."""

    kind: Literal["function", "class", "variable"]
    name: str
    # An unnamed namespace is "".
    scope: tuple[str, ...]
    # What comes before its name, less `template <...>`, and what comes after, up to the body.
    before: str
    after: str
    template: str
    body: str | None
    start: int
    end: int


class Outline:
    """The views of one file. Get it from `outline_of`."""

    def __init__(self, text: str) -> None:
        self.text = text
        plain = text.replace(BOM, "   ", 1) if text.startswith(BOM) else text
        self._active = active_code(
            plain.replace("\r\n", "\n"), dict.fromkeys(_NEVER_DEFINED, False), ()
        )
        self.uncommented = blank_comments(plain)
        lines = zip(self.uncommented.split("\n"), self._active.code.split("\n"), strict=True)
        # Without directives, and without the lines for other systems.
        self.code = "\n".join(line if kept else " " * len(line) for line, kept in lines)
        # And without literals.
        self.bare = blank_literals(self.code)
        self.macros = self._active.macros

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def is_conditional(self, offset: int) -> bool:
        return self.line_at(offset) in self._active.doubtful_lines

    @cached_property
    def declarations(self) -> list[Declaration]:
        return list(declarations_in(self.bare))

    def with_include(self, header: str) -> str:
        """It goes first, where no `#if`, namespace or macro of the file can affect it."""
        line = f'#include "{header}"'
        if line in self.uncommented:
            return self.text
        start = len(self.uncommented) - len(self.uncommented.lstrip())
        return f"{self.text[:start]}{line}\n{self.text[start:]}"


outline_of = cache(Outline)


def closing(bare: str, opening: int) -> int:
    """The offset of the bracket that closes the one at `opening`, or else the text's length."""
    depth = 0
    for bracket in _BRACKET.finditer(bare, opening):
        depth += 1 if bracket[0] in "([{" else -1
        if depth == 0:
            return bracket.start()
    return len(bare)


def arguments(bare: str, opening: int) -> list[tuple[int, int]]:
    """The span of each item in the parentheses at `opening`, without the space around it."""
    end = closing(bare, opening)
    cuts, index = [opening], opening + 1
    while index < end:
        if bare[index] in "([{":
            index = closing(bare, index)
        elif bare[index] == "<":
            index = _closing_angle(bare, index, end) or index
        elif bare[index] == ",":
            cuts.append(index)
        index += 1
    return [(start + 1, stop) for start, stop in zip(cuts, [*cuts[1:], end], strict=True)]


def _closing_angle(bare: str, opening: int, end: int) -> int | None:
    """None if the `<` is an operator."""
    depth = 0
    for mark in re.finditer(r"<<|->|[<>]", bare[opening:end]):
        if mark[0] == "<<":
            return None
        depth += {"<": 1, ">": -1, "->": 0}[mark[0]]
        if depth == 0:
            return opening + mark.start()
    return None


def declarations_in(bare: str) -> Iterator[Declaration]:
    scopes: list[tuple[str, ...]] = []
    start = index = 0
    while mark := re.compile(r"[(;{}]").search(bare, index):
        index = mark.end()
        if mark[0] == "(":
            index = closing(bare, mark.start()) + 1
            continue
        head, body = bare[start : mark.start()], None
        if mark[0] == "}":
            del scopes[-1:]
        elif mark[0] == "{" and (opened := _SCOPE.search(head)):
            scopes.append(() if opened["name"] is None else tuple(opened["name"].split("::")))
        else:
            if mark[0] == "{":
                index = closing(bare, mark.start()) + 1
                body = bare[mark.end() : index - 1]
            scope = tuple(name for names in scopes for name in names)
            first = start + len(head) - len(head.lstrip())
            if found := _declaration(head, body, scope, first, index):
                yield found
        start = index


def _declaration(
    head: str, body: str | None, scope: tuple[str, ...], start: int, end: int
) -> Declaration | None:
    head, template = _ATTRIBUTE.sub(blank, head), ""
    while opened := re.match(r"\s*template\s*<", head):
        length = (_closing_angle(head, opened.end() - 1, len(head)) or len(head)) + 1
        template, head = template + head[:length], head[length:]
    if re.match(r"\s*(using|typedef(?!\s+struct)|namespace|static_assert)\b|.*\boperator\b", head):
        return None
    before = re.split(r"[(=]", head)[0]
    is_function = head[len(before) :].startswith("(")
    if not is_function and (named := _CLASS.search(before)):
        return Declaration("class", named["name"], scope, "", "", template, body, start, end)
    # A name is short, and the pattern would try each place in a long head.
    named = _NAMED.search(before, max(0, len(before) - 300))
    if not named or not before[: named.start()].strip():
        return None
    scope += tuple(re.findall(r"\w+", named["qualifier"]))
    kind: Literal["function", "variable"] = "function" if is_function else "variable"
    around = (before[: named.start()], head[len(before) :])
    return Declaration(kind, named["name"], scope, *around, template, body, start, end)
