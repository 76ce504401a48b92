"""Find where a package asks for its own installed version. A loaded kernel is not installed."""

import ast
import re
from collections.abc import Iterator

from kernel_kiln.pins.pin import normal_name

_VERSION = re.compile(r"importlib[._]metadata\.version")
_DISTRIBUTION = re.compile(r"pkg_resources\.get_distribution|importlib[._]metadata\.distribution")


def version_edits(
    module: ast.Module, distribution: str, version: str
) -> Iterator[tuple[ast.stmt | ast.expr, str]]:
    """Each node, and its new text."""
    origins = _origins(module)

    def is_own(node: ast.AST, function: re.Pattern[str]) -> bool:
        match node:
            case ast.Call(_, [ast.Name("__name__" | "__package__")]):
                pass
            case ast.Call(_, [ast.Constant(str(name))]):
                if normal_name(name) != normal_name(distribution):
                    return False
            case _:
                return False
        first, dot, rest = ast.unparse(node.func).partition(".")
        return bool(function.fullmatch(origins.get(first, "") + dot + rest))

    lookups = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.expr)
        if is_own(node, _VERSION)
        or (
            isinstance(node, ast.Attribute)
            and node.attr == "version"
            and is_own(node.value, _DISTRIBUTION)
        )
    ]
    yield from ((node, f'"{version}"') for node in lookups)
    replaced = {inner for node in lookups for inner in ast.walk(node)}
    used = {n.id for n in ast.walk(module) if isinstance(n, ast.Name) and n not in replaced}
    # setuptools no longer has pkg_resources, so even its import would fail.
    for statement in module.body if lookups else ():
        names = _origins(statement) if isinstance(statement, ast.Import | ast.ImportFrom) else {}
        is_obsolete = all(each.startswith("pkg_resources") for each in names.values())
        if names and is_obsolete and used.isdisjoint(names):
            yield statement, ""


def _origins(tree: ast.AST) -> dict[str, str]:
    """The full name of what each import binds."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                found[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and not node.level:
            found |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    return found
