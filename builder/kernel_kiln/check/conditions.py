"""Drop the lines that a backend never compiles, and mark those under an unknown condition."""

import ast
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kernel_kiln.cxx.includes import Include, includes_in
from kernel_kiln.cxx.lexer import blank_comments, words_in

_DIRECTIVE = re.compile(r"\s*#\s*(?P<word>\w*)\s*(?P<rest>.*)", re.DOTALL)
_GUARD_TEST = re.compile(r"(?:ifndef |if !\s*defined[ (]*)(?P<macro>\w+)[ )]*")
_AS_EXPRESSION = {"if": "{}", "ifdef": "defined({})", "ifndef": "!defined({})"}
_BACKEND_MACROS = {
    "cpu": ["CPU_KERNEL"],
    "cuda": ["CUDA_KERNEL", "USE_CUDA"],
    "other": ["ROCM_KERNEL", "USE_ROCM", "METAL_KERNEL", "XPU_KERNEL", "USE_XPU", "_WIN32"],
}
# Three-valued logic, in which "and" is `min`, "or" is `max`, and "not" is the negative.
_FALSE, _UNKNOWN, _TRUE = -1, 0, 1


@dataclass
class ActiveCode:
    """A file's code with its lines in place, and no comments or directives."""

    code: str = ""
    doubtful_lines: set[int] = field(default_factory=set)
    # The includes, and those of them that are under no unknown condition.
    includes: list[Include] = field(default_factory=list)
    certain_includes: list[Include] = field(default_factory=list)
    has_computed_include: bool = False
    macros: dict[str, str] = field(default_factory=dict)
    # The macros that were taken for include guards, and the functions that `#pragma weak` names.
    guards: set[str] = field(default_factory=set)
    weak: set[str] = field(default_factory=set)
    # Whether a namespace may open under a condition, or around an include.
    hides_scopes: bool = False


def backend_macros(backend: str, framework: str) -> dict[str, bool]:
    """Whether each macro that Kiln controls is defined."""
    known = {"__cplusplus": True}
    for owner, names in _BACKEND_MACROS.items():
        known |= dict.fromkeys(names, owner == backend)
    known["USE_CUDA"] &= framework == "torch"
    return known


def active_code(text: str, known: Mapping[str, bool], unknown: Collection[str]) -> ActiveCode:
    """An `unknown` macro may be defined elsewhere, and so is not taken for an include guard."""
    lines = blank_comments(text.removeprefix("\ufeff")).split("\n")
    active = ActiveCode()
    known = {name: is_defined for name, is_defined in known.items() if name not in unknown}
    # For each open #if: whether this branch is taken, and whether an earlier one was.
    branches: list[tuple[int, int]] = []
    state = _TRUE
    index = depth = 0
    while index < len(lines):
        start, line = index, lines[index]
        index += 1
        if not (directive := "#" in line and _DIRECTIVE.match(line)):
            if state == _FALSE:
                lines[start] = ""
            elif state == _UNKNOWN:
                active.doubtful_lines.add(index)
                active.hides_scopes |= bool(re.search(r"(?<!using )\bnamespace\b", line))
            depth += lines[start].count("{") - lines[start].count("}")
            continue
        word, rest = directive["word"], directive["rest"]
        while rest.endswith("\\") and index < len(lines):
            rest, index = f"{rest[:-1]} {lines[index]}", index + 1
        lines[start:index] = [""] * (index - start)
        if word in _AS_EXPRESSION:
            taken = _evaluate(_AS_EXPRESSION[word].format(rest.strip()), known)
            guard = _include_guard(f"{word} {rest.strip()}", lines[index : index + 3])
            if guard and not any(guard in names for names in (known, unknown, active.macros)):
                active.guards.add(guard)
                taken = _TRUE
            branches.append((taken, _FALSE))
        elif word.startswith("el") and branches:
            earlier = max(branches.pop())
            condition = {"else": "1", "elif": rest}.get(word, "")
            branches.append((min(-earlier, _evaluate(condition, known)), earlier))
        elif word == "endif" and branches:
            branches.pop()
        elif word == "include" and state != _FALSE:
            named = includes_in(f"#include {rest}")
            active.includes += named
            active.certain_includes += named if state == _TRUE else []
            active.has_computed_include |= not named
            active.hides_scopes |= depth > 0
        elif word == "pragma" and rest.startswith("weak"):
            active.weak.update(words_in(rest)[1:2])
        elif word in ("define", "undef") and state != _FALSE:
            name = re.split(r"\W", rest)[0]
            active.macros[name] = f"{active.macros.get(name, '')} {rest[len(name) :]}"
            known.pop(name, None)
        state = min((taken for taken, _ in branches), default=_TRUE)
    active.code = "\n".join(lines)
    return active


def _include_guard(directive: str, following: list[str]) -> str | None:
    """The macro of an `#ifndef NAME` that `#define NAME` follows."""
    test = _GUARD_TEST.fullmatch(directive)
    next_words = " ".join(following).split()[:2]
    return test["macro"] if test and next_words == ["#define", test["macro"]] else None


def _evaluate(condition: str, known: Mapping[str, bool]) -> int:
    """Python parses it, with `~` standing for `!`, since `not` binds too loosely."""
    python = re.sub(r"defined\s*(?:\(\s*(\w+)\s*\)|(\w+))", r"\1\2", condition)
    python = re.sub(r"!(?!=)", "~", python).replace("&&", " and ").replace("||", " or ")

    def value(node: ast.expr) -> int:
        match node:
            case ast.Name(id=name) if name in known:
                return _TRUE if known[name] else _FALSE
            case ast.Constant(value=int(number)):
                return _TRUE if number else _FALSE
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return -value(operand)
            case ast.BoolOp(op=op, values=values):
                return (min if isinstance(op, ast.And) else max)(map(value, values))
        return _UNKNOWN

    try:
        return _UNKNOWN if "~" in condition else value(ast.parse(python.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _UNKNOWN
