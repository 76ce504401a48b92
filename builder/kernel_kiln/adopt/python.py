"""Rewrite a Python file's imports and op names, where the meaning is certain."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, takewhile

from kernel_kiln.adopt.edits import Edit, applied

_PREFIXER = "add_op_namespace_prefix"


@dataclass(frozen=True)
class Renaming:
    package: str
    # Where each of the old project's top-level modules lies in the package.
    places: Mapping[str, tuple[str, ...]]
    namespaces: frozenset[str]


def parse(text: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def rewritten(text: bytes, renaming: Renaming, path: str | None) -> bytes:
    """`path` is the file's in the package. A test has none, and imports the package by name."""
    module = parse(text)
    if module is None:
        return text
    depth = None if path is None else path.count("/") + 1
    starts = [0, 0, *accumulate(map(len, text.splitlines(keepends=True)))]
    edits, needed = [], set()
    for node, new, imported in _replacements(module, renaming, depth):
        start = starts[node.lineno] + node.col_offset
        end = starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        if _spells(text[start:end], node):
            edits.append(Edit(start, end, new.encode()))
            needed.add(imported)
    if names := sorted(needed - {""}):
        line = f"from {_module(renaming, depth, ('_ops',))} import {', '.join(names)}\n"
        start = starts[_first_code_line(module)]
        edits.append(Edit(start, start, line.encode()))
    new_text = applied(text, edits)
    return new_text if parse(new_text) else text


def _spells(text: bytes, node: ast.stmt | ast.expr) -> bool:
    """ast miscounts columns inside f-strings, and in files that are not plain UTF-8."""
    statement = node if isinstance(node, ast.stmt) else ast.Expr(node)
    found = parse(text if statement is node else b"(%s)" % text)
    return found is not None and list(map(ast.dump, found.body)) == [ast.dump(statement)]


def _replacements(
    module: ast.Module, renaming: Renaming, depth: int | None
) -> Iterator[tuple[ast.stmt | ast.expr, str, str]]:
    """Each node, its new text, and what that needs from `_ops`."""
    for node in ast.walk(module):
        match node:
            case ast.Attribute(ast.Attribute(ast.Name("torch"), "ops"), namespace):
                if namespace in renaming.namespaces:
                    # Many packages have a module `ops`, which that name could replace.
                    yield node, "kernel_ops", "ops as kernel_ops"
            case ast.Call(args=[ast.Constant(str(name)) as first, *_]):
                namespace, _, op = name.partition("::")
                if namespace in renaming.namespaces and re.fullmatch(r"[\w.]+", op):
                    yield first, f'{_PREFIXER}("{op}")', _PREFIXER
            case ast.ImportFrom(str(name), names, 0) if name.split(".")[0] in renaming.places:
                new = _module(renaming, depth, _place(renaming, name))
                if new != name:
                    yield node, f"from {new} import {', '.join(map(ast.unparse, names))}", ""
            case ast.Import([alias]) if alias.name.split(".")[0] in renaming.places:
                if statement := _import(alias, renaming, depth):
                    yield node, statement, ""


def _import(alias: ast.alias, renaming: Renaming, depth: int | None) -> str | None:
    place, bound = _place(renaming, alias.name), alias.asname or alias.name
    if "." in bound or _module(renaming, depth, place) == alias.name:
        return None
    if place:
        statement = f"from {_module(renaming, depth, place[:-1])} import {place[-1]}"
        return statement + f" as {bound}" * (bound != place[-1])
    # No relative import names the package itself.
    return f"import {renaming.package} as {bound}" if depth is None else None


def _place(renaming: Renaming, name: str) -> tuple[str, ...]:
    top, *rest = name.split(".")
    return (*renaming.places[top], *rest)


def _module(renaming: Renaming, depth: int | None, place: tuple[str, ...]) -> str:
    return ".".join([renaming.package, *place]) if depth is None else "." * depth + ".".join(place)


def _first_code_line(module: ast.Module) -> int:
    """The line after the docstring and the imports that open a file."""
    docstring = module.body[: ast.get_docstring(module) is not None]
    rest = module.body[len(docstring) :]
    opening = [*docstring, *takewhile(lambda s: isinstance(s, ast.Import | ast.ImportFrom), rest)]
    if opening:
        return (opening[-1].end_lineno or 0) + 1
    return min(node.lineno for node in (rest[0], *getattr(rest[0], "decorator_list", ())))
