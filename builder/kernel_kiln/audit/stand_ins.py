"""Check the modules that `kiln init --from` wrote in place of extensions, once they are loaded."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_kiln.audit.python_imports import parse_quietly
from kernel_kiln.util import Diagnostic, some_of

# How the docstring of such a module starts, and how it goes on if the extension bound nothing.
MARK = "Stands for the old extension module:"
REGISTERS_ONLY = "importing it registers the ops."


def is_stand_in(module: ast.Module) -> bool:
    return (ast.get_docstring(module) or "").startswith(MARK)


class StandIns:
    """A variant's stand-ins, by their dotted names inside the package."""

    def __init__(self, variant: Path) -> None:
        texts = {path: path.read_bytes() for path in variant.rglob("*.py") if path.is_file()}
        self._modules: dict[Path, ast.Module] = {}
        if any(MARK.encode() in text for text in texts.values()):
            for path, text in texts.items():
                with suppress(SyntaxError, ValueError):
                    self._modules[path.relative_to(variant)] = parse_quietly(text)
        found = (path for path, module in self._modules.items() if is_stand_in(module))
        self.paths = {_dotted(path.with_suffix("").parts): path for path in found}

    def findings(self, loaded: Mapping[str, Any]) -> Iterator[Diagnostic]:
        """`loaded` has each module's names, or the error that importing it raised."""
        for name, offered in loaded.items():
            path = self.paths[name]
            module = self._modules[path]
            if isinstance(offered, str):
                yield Diagnostic("load", f"importing it failed: {offered}", place=str(path))
                continue
            # A name that it sets under a condition is some other build's.
            stored = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
            absent = sorted(set(self._wanted_from(name)) - {*offered, *stored})
            is_empty = not any(not each.startswith("_") for each in offered)
            may_be_empty = REGISTERS_ONLY in (ast.get_docstring(module) or "")
            may_be_empty |= any(isinstance(node, ast.If) for node in module.body)
            if absent or (is_empty and not may_be_empty and not _assigns(module)):
                state = "is empty" if is_empty else "lacks names"
                text = f"this module stands for an extension, and {state}"
                text += f", but Python takes {some_of(absent)} from it" if absent else ""
                hint = "set each name there, as in `scale = ops.scale` with `ops` from ._ops"
                # With pybind11, only a build knows which names an #if leaves out.
                is_error = is_empty or "globals" not in stored
                yield Diagnostic("dispatcher", text, is_error=is_error, hint=hint, place=str(path))

    def _wanted_from(self, name: str) -> Iterator[str]:
        for path, module in self._modules.items():
            nodes = list(_unguarded(module))
            aliases: set[str] = set()
            for node in nodes:
                if isinstance(node, ast.ImportFrom) and node.level:
                    above = path.parts[: len(path.parts) - node.level]
                    target = (*above, *filter(None, (node.module or "").split(".")))
                    if _dotted(target) == name and name:
                        yield from (alias.name for alias in node.names if alias.name != "*")
                    named = (a for a in node.names if _dotted((*target, a.name)) == name)
                    aliases.update(alias.asname or alias.name for alias in named)
            tested = {node.value for node in nodes if isinstance(node, ast.Constant)}
            for node in nodes:
                match node:
                    case ast.Attribute(ast.Name(owner), attribute, ast.Load()):
                        if owner in aliases and attribute not in tested:
                            yield attribute


def _dotted(parts: tuple[str, ...]) -> str:
    return ".".join(part for part in parts if part != "__init__")


def _assigns(module: ast.Module) -> bool:
    return any(isinstance(node, ast.Assign) for node in module.body)


def _unguarded(node: ast.AST) -> Iterator[ast.AST]:
    """Code in a `try` may expect a name to be absent."""
    yield node
    skipped = node.body if isinstance(node, ast.Try) and node.handlers else []
    for child in ast.iter_child_nodes(node):
        if child not in skipped:
            yield from _unguarded(child)
