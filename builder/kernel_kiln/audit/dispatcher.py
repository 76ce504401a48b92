"""Judge what Torch's dispatcher said of a loaded variant's ops."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_kiln.audit.findings import Finding
from kernel_kiln.project.model import Project
from kernel_kiln.util.console import some_of

_MISMATCH = re.compile(
    r"operator: \w*:*(?P<op>\S+).*?expected schema: \w*:*(?P<schema>[^\n]*)"
    r".*?inferred schema: (?P<inferred>[^\n]*).*?reason: (?P<reason>[^\n]*)",
    re.DOTALL,
)


def crash(stderr: str) -> Finding | None:
    """An op that Torch refuses throws while the library loads, which ends the process."""
    if found := _MISMATCH.search(stderr):
        text = (
            f"the schema {found['schema']} disagrees with its C++ function, which is "
            f"{found['inferred']}; change one of them. {found['reason']}"
        )
        return Finding("dispatcher", found["op"], text)
    if thrown := re.search(r"what\(\):\s*(.*?)(?:\nException raised from|\Z)", stderr, re.DOTALL):
        return Finding("load", "__init__.py", f"loading threw: {' '.join(thrown[1].split())}")
    return None


def names_in_sources(project: Project) -> frozenset[str]:
    """The names of the ops of every backend, and some more."""
    words: set[str] = set()
    for path in {path for s in (project.binding, *project.sections) for path in s.src}:
        with suppress(OSError):
            text = (project.root / path).read_text(errors="replace")
            if "def(" in text.replace(" ", ""):
                # An implementation alone makes no op.
                rest = re.sub(r'\bimpl\s*\(\s*"[^"]*"', "", text)
                words.update(re.findall(r'"\s*(?:\w+::)?(\w+)[.("]', rest))
            words.update(re.findall(r"TVM_FFI_DLL_EXPORT_TYPED_FUNC\s*\(\s*(\w+)", text))
    return frozenset(words)


def op_findings(
    answer: Mapping[str, Any],
    backend: str,
    calls: Mapping[str, str],
    other_ops: Collection[str] | None,
    *,
    strict: bool,
) -> Iterator[Finding]:
    """`other_ops` may exist for another backend. Where that is not known, any may."""
    ops = answer.get("ops", {})
    if names := [name for name, op in ops.items() if not op["implemented"]]:
        text = f"{some_of(names)}: a schema, and no implementation for {backend}"
        yield Finding("dispatcher", "ops", text, is_fault=strict)
    for name in answer.get("without_schema", ()):
        text = f"{name} has an implementation and no schema; add its def, or mend the name"
        yield Finding("dispatcher", "ops", text, is_fault=strict)
    defined = {name.partition(".")[0] for name in ops} | {*answer.get("functions", ())}
    absent = [name for name in calls if name not in (*defined, *answer.get("methods", ()))]
    if elsewhere := [name for name in absent if other_ops is None or name in other_ops]:
        text = f"Python calls {some_of(elsewhere)}, which this build for {backend} does not have"
        yield Finding("dispatcher", "ops", text, is_fault=strict)
    listed = some_of(sorted(defined))
    for name in sorted({*absent} - {*elsewhere}):
        text = f"calls ops.{name}, which does not exist; define it, or call one of: {listed}"
        yield Finding("dispatcher", calls[name], text)
    if names := [name for name, op in ops.items() if op["implemented"] and not op["has_fake"]]:
        text = f"{some_of(names)}: no fake kernel, which torch.compile needs; use register_fake"
        yield Finding("dispatcher", "ops", text, is_fault=False)


def op_calls(variant: Path, modules: Mapping[Path, ast.Module]) -> dict[str, str]:
    """Where each `ops.<name>` is first used, unless the code is ready for its absence."""
    calls: dict[str, str] = {}
    has_own_ops = any((variant / name).exists() for name in ("ops", "ops.py"))
    for path, module in modules.items():
        nodes = list(ast.walk(module))
        aliases = _names_of_ops(nodes, is_reexported=path.parent == variant and not has_own_ops)
        expected = {"name", *_guarded_attributes(nodes)}
        for node in (node for node in nodes if isinstance(node, ast.Attribute)):
            owner = node.value
            is_simple = isinstance(getattr(owner, "value", owner), ast.Name)
            is_needed = node.attr not in expected and not node.attr.startswith("__")
            if is_simple and is_needed and ast.unparse(owner) in aliases:
                calls.setdefault(node.attr, f"{path.relative_to(variant)}:{node.lineno}")
    return calls


def _names_of_ops(nodes: list[ast.AST], *, is_reexported: bool) -> set[str]:
    aliases, rebound = {"_ops.ops"}, set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level:
            if node.module == "_ops" or (is_reexported and not node.module):
                wanted = ("ops", "*") if node.module else ("ops",)
                aliases.update(
                    alias.asname or "ops" for alias in node.names if alias.name in wanted
                )
        elif isinstance(node, ast.arg):
            rebound.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            rebound.add(node.id)
    return aliases - rebound


def _guarded_attributes(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
            yield from (ast.unparse(name).strip("'") for name in node.args[1:2])
        elif isinstance(node, ast.Try) and node.handlers:
            inside = (inner for statement in node.body for inner in ast.walk(statement))
            yield from (inner.attr for inner in inside if isinstance(inner, ast.Attribute))
