"""Rewrite a Python file's imports and op names where that is certain, and list the rest."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from itertools import accumulate, takewhile
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.adopt.edits import Edit, applied
from kernel_kiln.adopt.loaders import loader_runs
from kernel_kiln.adopt.namespaces import TORCHS_OWN
from kernel_kiln.adopt.versions import version_edits
from kernel_kiln.audit.op_names import assigned_once, op_names, text_of

_PREFIXER = "add_op_namespace_prefix"
# No relative import names the package itself, so this module holds it.
SELF_MODULE = "_this_package"
_LOADERS = re.compile(r"(.*\.)?(load_library|CDLL|load_inline|cpp_extension\.load)")


class Renaming(NamedTuple):
    """How the old project's modules and op namespaces map to the kernel's."""

    package: str
    # Where each of the old project's top-level modules lies in the package.
    places: Mapping[str, tuple[str, ...]]
    namespaces: frozenset[str]
    # The name and the version that pip knew it by.
    distribution: str = ""
    version: str = ""

    def place(self, module: str) -> tuple[str, ...]:
        top, *rest = module.split(".")
        return (*self.places[top], *rest)

    def import_name(self, place: tuple[str, ...], depth: int | None = None) -> str:
        """Relative for a file at some `depth` in the package, and otherwise absolute."""
        return ".".join([self.package, *place]) if depth is None else "." * depth + ".".join(place)


def _parse(text: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def rewritten(text: bytes, renaming: Renaming, path: str | None) -> bytes:
    """`path` is the file's in the package. A test has none, and imports the package by name."""
    module = _parse(text)
    if module is None:
        return text
    depth = None if path is None else path.count("/") + 1
    starts = [0, 0, *accumulate(map(len, text.splitlines(keepends=True)))]
    edits, needed = [], set()

    def span(first: ast.stmt | ast.expr, last: ast.stmt | ast.expr) -> tuple[int, int]:
        end = starts[last.end_lineno or 0] + (last.end_col_offset or 0)
        return starts[first.lineno] + first.col_offset, end

    for run in loader_runs(module):
        line = f"from {renaming.import_name((), depth)} import _ops  # noqa: F401"
        # No comment, if more code may follow on the line.
        start, end = span(run[0], run[-1])
        is_last = not text[end:].partition(b"\n")[0].strip()
        edits.append(Edit(start, end, (line if is_last else line.partition("  #")[0]).encode()))
    removed = list(edits)
    for node, new, imported in _replacements(module, renaming, depth):
        start, end = span(node, node)
        if _parses_as(text[start:end], node) and not any(e.start <= start < e.end for e in removed):
            edits.append(Edit(start, end, new.encode()))
            needed.add(imported)
    if names := sorted(needed - {""}):
        line = f"from {renaming.import_name(('_ops',), depth)} import {', '.join(names)}\n"
        start = starts[_first_code_line(module)]
        edits.append(Edit(start, start, line.encode()))
    new_text = applied(text, edits)
    return new_text if _parse(new_text) else text


def _parses_as(text: bytes, node: ast.stmt | ast.expr) -> bool:
    """ast miscounts columns inside f-strings, and in files that are not plain UTF-8."""
    statement = node if isinstance(node, ast.stmt) else ast.Expr(node)
    found = _parse(text if statement is node else b"(%s)" % text)
    return found is not None and list(map(ast.dump, found.body)) == [ast.dump(statement)]


def _replacements(
    module: ast.Module, renaming: Renaming, depth: int | None
) -> Iterator[tuple[ast.stmt | ast.expr, str, str]]:
    """Each node, its new text, and what that needs from `_ops`."""
    imports = (node for node in ast.walk(module) if isinstance(node, ast.ImportFrom))
    from_torch = (alias for node in imports if node.module == "torch" for alias in node.names)
    constants = assigned_once(module)
    names_of_ops = {alias.asname or "ops" for alias in from_torch if alias.name == "ops"}
    if renaming.version:
        for old, new in version_edits(module, renaming.distribution, renaming.version):
            yield old, new, ""
    for node in ast.walk(module):
        match node:
            case ast.Attribute(ast.Name(owner), namespace) if owner in names_of_ops:
                if namespace in renaming.namespaces:
                    yield node, "kernel_ops", "ops as kernel_ops"
            case ast.Attribute(ast.Attribute(ast.Name("torch"), "ops"), namespace) | ast.Call(
                ast.Name("getattr"),
                [ast.Attribute(ast.Name("torch"), "ops"), ast.Constant(str(namespace))],
            ):
                if namespace in renaming.namespaces:
                    # Many packages have a module `ops`, which that name could replace.
                    yield node, "kernel_ops", "ops as kernel_ops"
            case ast.Call(function, [first, ast.Constant("DEF" | "FRAGMENT" | "IMPL") as kind, *_]):
                is_library = ast.unparse(function).endswith("Library")
                if is_library and text_of(first, constants) in renaming.namespaces:
                    yield first, f'{_PREFIXER}("").removesuffix("::")', _PREFIXER
                    # The C++ may have the namespace's one definition.
                    yield kind, '"IMPL"' if kind.value == "IMPL" else '"FRAGMENT"', ""
            case ast.Call(args=[first, *_]):
                namespace, _, op = text_of(first, constants).partition("::")
                if namespace in renaming.namespaces and re.fullmatch(r"[\w.]+", op):
                    yield first, f'{_PREFIXER}("{op}")', _PREFIXER
            case ast.ImportFrom(str(name), names, 0) if name.split(".")[0] in renaming.places:
                new = renaming.import_name(renaming.place(name), depth)
                if new != name:
                    yield node, f"from {new} import {', '.join(map(ast.unparse, names))}", ""
            case ast.Import(aliases):
                lines = [_import(alias, renaming, depth) for alias in aliases]
                if any(lines):
                    kept = (f"import {ast.unparse(alias)}" for alias in aliases)
                    yield node, "; ".join(a or b for a, b in zip(lines, kept, strict=True)), ""


def _import(alias: ast.alias, renaming: Renaming, depth: int | None) -> str | None:
    """The statements that replace this part of an import, if it needs any."""
    top = alias.name.partition(".")[0]
    if top not in renaming.places:
        return None
    place, bound = renaming.place(alias.name), alias.asname or alias.name
    if renaming.import_name(place, depth) == alias.name:
        return None
    if "." in bound:
        # `import a.b` loads a.b, and binds a.
        parts = (ast.alias(alias.name, f"_{bound.replace('.', '_')}"), ast.alias(top))
        return "; ".join(filter(None, (_import(each, renaming, depth) for each in parts)))
    if place:
        statement = f"from {renaming.import_name(place[:-1], depth)} import {place[-1]}"
        return statement if bound == place[-1] else f"{statement} as {bound}"
    if depth is None:
        return f"import {renaming.package} as {bound}"
    return f"from {renaming.import_name((SELF_MODULE,), depth)} import package as {bound}"


def _first_code_line(module: ast.Module) -> int:
    """The line after the docstring and the imports that open a file."""
    docstring = [] if ast.get_docstring(module) is None else module.body[:1]
    rest = module.body[len(docstring) :]
    opening = [*docstring, *takewhile(lambda s: isinstance(s, ast.Import | ast.ImportFrom), rest)]
    if opening:
        return (opening[-1].end_lineno or 0) + 1
    return min(node.lineno for node in (rest[0], *getattr(rest[0], "decorator_list", ())))


def python_todos(text: bytes, renaming: Renaming, *, is_test: bool) -> Iterator[tuple[int, str]]:
    """Each line of a rewritten file that still assumes the old project, and what to do there."""
    module = _parse(text)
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
        case ast.Attribute(ast.Attribute(ast.Name("torch"), "classes"), name) if (
            name in renaming.namespaces
        ):
            return f"{name} is now the kernel's id, which is `ops.name` with `ops` from ._ops"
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


def defined_ops(text: bytes) -> Iterator[tuple[str, str]]:
    """The namespace and the name of each op that the file defines, where those are written out."""
    module = _parse(text) if b"library" in text or b"custom_op" in text else None
    constants = assigned_once(module) if module else {}
    calls = [n for n in ast.walk(module) if isinstance(n, ast.Call) and n.args] if module else []
    given = [
        (ast.unparse(c.func).rpartition(".")[2], text_of(c.args[0], constants), c) for c in calls
    ]
    libraries = [n for f, n, call in given if f == "Library" and "'IMPL'" not in ast.unparse(call)]
    for function, name, _call in given:
        if function in ("custom_op", "triton_op", "define"):
            namespace, _, op = name.partition("(")[0].strip().rpartition("::")
            for each in [namespace] if namespace else libraries:
                if each.isidentifier() and each not in TORCHS_OWN:
                    yield each, op


def unconditional_imports(text: bytes) -> Iterator[tuple[str, int]]:
    """Each other package that importing the file imports, with its line."""
    module = _parse(text)
    for node in module.body if module else ():
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield (node.module or "").partition(".")[0], node.lineno
