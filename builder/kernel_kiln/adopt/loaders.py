"""Find the Python code that looks for the old library and loads it. `._ops` does that now."""

import ast
import re
from collections.abc import Iterator

_LOAD = re.compile(r"(torch\.)?(ops|classes)\.load_library")
# Calls that only work out where a file is, or complain that it is not there.
_LOCATING = re.compile(
    r"""(?x) find_spec | PathFinder | FileFinder | Path | dirname | abspath | realpath | join(path)?
      | r?glob | exists | is_?file | resolve | absolute | listdir | (starts|ends)with | format
      | str | list | len | sorted | next | iter | fspath | load_library | \w+Error"""
)
_PLAIN = (ast.Assign, ast.Assert, ast.Raise, ast.If, ast.For, ast.Expr, ast.Pass, ast.Break)


def loader_runs(module: ast.Module) -> Iterator[list[ast.stmt]]:
    """Each run of statements that ends by loading a library, and does nothing else that matters."""
    pending: list[ast.AST] = [module]
    while pending:
        node = pending.pop()
        for name in ("body", "orelse", "finalbody", "handlers"):
            body = getattr(node, name, None)
            taken: set[ast.AST] = set()
            for index, statement in enumerate(body) if isinstance(body, list) else ():
                if _loads(statement) and (run := _run_to(body or [], index, module)):
                    yield run
                    taken.update(run)
            pending += (
                [each for each in body if each not in taken] if isinstance(body, list) else []
            )


def _loads(statement: ast.AST) -> bool:
    for node in ast.walk(statement):
        match node:
            # An absolute path is some other library's.
            case ast.Call(args=[ast.Constant(str(path))]) if path.startswith("/"):
                pass
            case ast.Call(function) if _LOAD.fullmatch(ast.unparse(function)):
                return True
    return False


def _run_to(body: list[ast.stmt], last: int, module: ast.Module) -> list[ast.stmt]:
    """The longest one that leaves no name undefined for the rest of the module."""
    run: list[ast.stmt] = []
    for index in range(last, -1, -1):
        statement = body[index]
        if not _only_locates(statement) or (run and _loads(statement)):
            break
        # An earlier statement belongs to the run only if it shares a variable with it.
        stored = _names(body[: last + 1], ast.Store) & _names(run, ast.Load)
        if run and stored.isdisjoint(_names([statement], ast.Store, ast.Load)):
            break
        run.insert(0, statement)
    inside = {node for statement in run for node in ast.walk(statement)}
    while run:
        read = {n.id for n in ast.walk(module) if isinstance(n, ast.Name) and n not in inside}
        if read.isdisjoint(_names(run, ast.Store)):
            return run
        inside -= set(ast.walk(run.pop(0)))
    return []


def _only_locates(statement: ast.stmt) -> bool:
    for node in ast.walk(statement):
        if isinstance(node, ast.stmt) and not isinstance(node, _PLAIN):
            return False
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            return False
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", getattr(node.func, "id", ""))
            if not _LOCATING.fullmatch(name):
                return False
    return True


def _names(statements: list[ast.stmt], *contexts: type) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, contexts)}
