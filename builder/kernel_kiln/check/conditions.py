"""Drop the lines that a backend never compiles. A condition that is not known stays in doubt."""

import ast
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kernel_kiln.cxx.lexer import COMMENT_OR_LITERAL

_DIRECTIVE = re.compile(r"\s*#\s*(\w*)\s*(.*)", re.DOTALL)
_GUARD = re.compile(r"(?:ifndef |if !\s*defined[ (]*)(\w+)[ )]*")
_OF_BACKEND = {
    "cpu": ["CPU_KERNEL"],
    "cuda": ["CUDA_KERNEL", "USE_CUDA"],
    "other": ["ROCM_KERNEL", "USE_ROCM", "METAL_KERNEL", "XPU_KERNEL", "USE_XPU", "_WIN32"],
}


@dataclass
class Active:
    """A file's code with its lines in place, and no comments or directives."""

    code: str = ""
    doubtful_lines: set[int] = field(default_factory=set)
    # Each as written, with its quotes or brackets.
    includes: list[tuple[str, bool]] = field(default_factory=list)
    macros: dict[str, str] = field(default_factory=dict)
    # The macros that were taken for include guards, and the functions that `#pragma weak` names.
    guards: set[str] = field(default_factory=set)
    weak: set[str] = field(default_factory=set)
    # Whether a namespace may open under a condition, or around an include.
    hides_scopes: bool = False


def backend_macros(backend: str, framework: str) -> dict[str, bool]:
    """Whether each macro that Kiln answers for is defined."""
    known = {name: owner == backend for owner, names in _OF_BACKEND.items() for name in names}
    known["USE_CUDA"] &= framework == "torch"
    return known | {"__cplusplus": True}


def active_code(text: str, known: Mapping[str, bool], contested: Collection[str] = ()) -> Active:
    """A `contested` macro may be defined elsewhere, and so is not taken for an include guard."""
    text = COMMENT_OR_LITERAL.sub(_without_comment, text.removeprefix("\ufeff"))
    lines, active, known = text.split("\n"), Active(), dict(known)
    # For each open #if: whether this branch is taken, and whether an earlier one was.
    branches: list[tuple[bool | None, bool | None]] = []
    state: bool | None = True
    index = depth = 0
    while index < len(lines):
        start, line = index, lines[index]
        index += 1
        if not (directive := "#" in line and _DIRECTIVE.match(line)):
            if state is False:
                lines[start] = ""
            elif state is None:
                active.doubtful_lines.add(index)
                active.hides_scopes |= bool(re.search(r"(?<!using )\bnamespace\b", line))
            depth += lines[start].count("{") - lines[start].count("}")
            continue
        word, rest = directive[1], directive[2]
        while rest.endswith("\\") and index < len(lines):
            rest, index = f"{rest[:-1]} {lines[index]}", index + 1
        lines[start:index] = [""] * (index - start)
        if word in ("if", "ifdef", "ifndef"):
            following = "\n".join(lines[index : index + 3]).split()
            guard = _GUARD.fullmatch(f"{word} {rest.strip()}")
            test = {"if": "{}", "ifdef": "defined({})", "ifndef": "!defined({})"}[word]
            name = guard[1] if guard and following[:2] == ["#define", guard[1]] else ""
            is_new = bool(name) and not (
                name in known or name in contested or name in active.macros
            )
            active.guards.update([name] if is_new else [])
            branches.append((is_new or _truth(test.format(rest.strip()), known), False))
        elif word.startswith("el") and branches:
            earlier = _any([*branches.pop()])
            own = True if word == "else" else _truth(rest, known) if word == "elif" else None
            branches.append((_all([_not(earlier), own]), earlier))
        elif word == "endif" and branches:
            branches.pop()
        elif word == "include" and state is not False:
            active.includes.append((rest.strip(), state is None))
            active.hides_scopes |= depth > 0
        elif word == "pragma" and rest.startswith("weak"):
            active.weak.update(re.findall(r"\w+", rest)[1:2])
        elif word in ("define", "undef") and state is not False:
            name = re.split(r"\W", rest)[0]
            active.macros[name] = f"{active.macros.get(name, '')} {rest[len(name) :]}"
            known.pop(name, None)
        state = _all([taken for taken, _ in branches])
    active.code = "\n".join(lines)
    return active


def without_literals(code: str) -> str:
    """Keep every offset."""
    return COMMENT_OR_LITERAL.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), code)


def _without_comment(found: re.Match[str]) -> str:
    if found[0][0] == "/":
        return " " + "\n" * found[0].count("\n")
    # A raw string may hold lines that look like directives.
    return found[0].replace("#", " ") if found[0][0] == "R" else found[0]


def _truth(condition: str, known: Mapping[str, bool]) -> bool | None:
    python = re.sub(r"defined\s*(?:\(\s*(\w+)\s*\)|(\w+))", r"\1\2", condition)
    python = re.sub(r"!(?!=)", "~", python).replace("&&", " and ").replace("||", " or ")

    def value(node: ast.expr) -> bool | None:
        match node:
            case ast.Name(id=name):
                return known.get(name)
            case ast.Constant(value=int(number)):
                return bool(number)
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return _not(value(operand))
            case ast.BoolOp(op=op, values=values):
                return (_all if isinstance(op, ast.And) else _any)([*map(value, values)])
        return None

    try:
        return None if "~" in condition else value(ast.parse(python.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _not(value: bool | None) -> bool | None:
    return None if value is None else not value


def _all(values: list[bool | None]) -> bool | None:
    return False if False in values else None if None in values else True


def _any(values: list[bool | None]) -> bool | None:
    return True if True in values else None if None in values else False
