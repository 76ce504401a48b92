"""Find what a rewritten Python file still assumes of the old project."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.adopt.python import Renaming, parse
from kernel_kiln.audit.op_names import op_names

_LOADERS = re.compile(r"(.*\.)?(load_library|CDLL|load_inline|cpp_extension\.load)")


def python_todos(text: bytes, renaming: Renaming, *, is_test: bool) -> Iterator[tuple[int, str]]:
    """Each line, and what to do there."""
    module = parse(text)
    if module is None:
        yield 1, "this file is not valid Python, so Kiln left its imports and op names alone"
        return
    found = [] if is_test else op_names(Path(), {Path("module.py"): module})
    fixed = {int(each.place.rpartition(":")[2]): each.text for each in found}
    yield from fixed.items()
    docstrings = {node.value for node in ast.walk(module) if isinstance(node, ast.Expr)}
    for node in ast.walk(module):
        if isinstance(node, ast.stmt | ast.expr) and node.lineno not in fixed:
            if isinstance(node, ast.Constant) and node in docstrings:
                continue
            if todo := _op_todo(node, renaming) or _import_todo(node, renaming, is_test):
                yield node.lineno, todo


def _op_todo(node: ast.AST, renaming: Renaming) -> str | None:
    match node:
        case ast.Constant(str(text)) if any(f"{name}::" in text for name in renaming.namespaces):
            return "if this names an op, use add_op_namespace_prefix from ._ops"
        case ast.Attribute(owner, name) | ast.Call(args=[owner, ast.Constant(name), *_]) if (
            name in renaming.namespaces and ast.unparse(owner) in ("torch.ops", "ops")
        ):
            return f"torch.ops.{name!s} is now `ops` from ._ops; use that"
        case ast.Call(function) if _LOADERS.fullmatch(ast.unparse(function)):
            return "if this loads the extension, remove it, and import ._ops instead"
    return None


def _import_todo(node: ast.AST, renaming: Renaming, is_test: bool) -> str | None:
    names = []
    match node:
        case ast.Import(aliases):
            names = [alias.name for alias in aliases]
        case ast.ImportFrom(str(name), _, 0):
            names = [name]
        case ast.Call(function, [ast.Constant(str(name)), *_]):
            if ast.unparse(function).endswith(("import_module", "find_spec")):
                names = [name]
    for name in names:
        top = name.split(".")[0]
        if top in renaming.places and not is_test:
            return f"a loaded kernel has no name {top}; import {name} relatively"
        if top in renaming.places and top != renaming.package:
            return f"{top} is now {renaming.import_name(renaming.places[top])}; import that"
    return None
