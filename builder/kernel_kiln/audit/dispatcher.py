"""Check a loaded variant's ops, from what Torch's dispatcher said of them."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_kiln.audit.findings import Policy
from kernel_kiln.audit.stand_ins import is_stand_in
from kernel_kiln.project.model import Project
from kernel_kiln.util import Diagnostic, some_of

# Torch's message for a schema that does not match its C++ function. Namespaces are dropped.
_MISMATCH = re.compile(
    r"""    operator:\ \w*:*          (?P<op> \S+ )
        .*? expected\ schema:\ \w*:*  (?P<schema> [^\n]* )
        .*? inferred\ schema:\        (?P<inferred> [^\n]* )
        .*? reason:\                  (?P<reason> [^\n]* )""",
    re.DOTALL | re.VERBOSE,
)
_UNCAUGHT = re.compile(r"what\(\):\s*(?P<message>.*?)(?:\nException raised from|\Z)", re.DOTALL)


def crash(stderr: str) -> Diagnostic | None:
    """Explain an abort: Torch throws while a library loads if it refuses one of its ops."""
    if found := _MISMATCH.search(stderr):
        message = (
            f"the schema {found['schema']} disagrees with its C++ function, which is "
            f"{found['inferred']}; change one of them. {found['reason']}"
        )
        return Diagnostic("dispatcher", message, place=found["op"])
    if found := _UNCAUGHT.search(stderr):
        message = f"loading threw: {' '.join(found['message'].split())}"
        return Diagnostic("load", message, place="__init__.py")
    return None


def names_in_sources(project: Project) -> frozenset[str]:
    """The names of the ops of every backend. Other quoted words may be among them."""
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
    answer: Mapping[str, Any], backend: str, calls: Mapping[str, str], policy: Policy
) -> Iterator[Diagnostic]:
    """`answer` is from load_script.py, and `calls` from `op_calls`."""
    ops = answer.get("ops", {})
    if names := [name for name, op in ops.items() if not op["implemented"]]:
        text = f"{some_of(names)}: a schema, and no implementation for {backend}"
        yield Diagnostic("dispatcher", text, is_error=policy.strict, place="ops")
    for name in answer.get("without_schema", ()):
        text = f"{name} has an implementation and no schema; add its def, or fix the name"
        yield Diagnostic("dispatcher", text, is_error=policy.strict, place="ops")
    defined = {name.partition(".")[0] for name in ops} | {*answer.get("functions", ())}
    absent = [name for name in calls if name not in (*defined, *answer.get("methods", ()))]
    # An op in the sources may exist for another backend. Without the sources, any op may.
    known = policy.source_ops
    if elsewhere := [name for name in absent if known is None or name in known]:
        text = f"Python calls {some_of(elsewhere)}, which this build for {backend} does not have"
        yield Diagnostic("dispatcher", text, is_error=policy.strict, place="ops")
    for name in sorted({*absent} - {*elsewhere}):
        text = f"calls ops.{name}, which does not exist"
        hint = f"define it, or call one of: {some_of(sorted(defined))}"
        yield Diagnostic("dispatcher", text, hint=hint, place=calls[name])
    if names := [name for name, op in ops.items() if op["implemented"] and not op["has_fake"]]:
        text = f"{some_of(names)}: no fake kernel, which torch.compile needs; use register_fake"
        yield Diagnostic("dispatcher", text, is_error=False, place="ops")


def op_calls(variant: Path, modules: Mapping[Path, ast.Module]) -> dict[str, str]:
    """Where each `ops.<name>` is first used, unless the code handles its absence."""
    calls: dict[str, str] = {}
    has_own_ops = any((variant / name).exists() for name in ("ops", "ops.py"))
    # One module may ask whether an op exists, and tell the others.
    tested = {name for module in modules.values() for name in _tested_attributes(module)}
    for path, module in modules.items():
        # The load audit imports each of these.
        nodes = [] if is_stand_in(module) else list(ast.walk(module))
        aliases = _names_of_ops(nodes, is_reexported=path.parent == variant and not has_own_ops)
        expected = {"name", *tested, *_guarded_attributes(nodes)}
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
            if node.module == "_ops":
                aliases.update(a.asname or "ops" for a in node.names if a.name in ("ops", "*"))
            elif is_reexported and not node.module:
                aliases.update(a.asname or "ops" for a in node.names if a.name == "ops")
        elif isinstance(node, ast.arg):
            rebound.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            rebound.add(node.id)
    return aliases - rebound


def _tested_attributes(module: ast.Module) -> Iterator[str]:
    for node in () if is_stand_in(module) else ast.walk(module):
        match node:
            case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))]):
                if ast.unparse(owner).endswith("ops"):
                    yield name


def _guarded_attributes(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
            yield from (ast.unparse(name).strip("'") for name in node.args[1:2])
        elif isinstance(node, ast.Try) and node.handlers:
            inside = (inner for statement in node.body for inner in ast.walk(statement))
            yield from (inner.attr for inner in inside if isinstance(inner, ast.Attribute))
