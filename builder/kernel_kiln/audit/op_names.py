"""Find Python ops with a fixed namespace. Two versions of such a kernel cannot share a process."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel_kiln.audit.findings import Finding

_REGISTERING = {
    "custom_op",
    "impl_abstract",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_torch_dispatch",
    "register_vmap",
    "triton_op",
}
# Other libraries use these names too.
_REGISTERING_IN_TORCH = {"define", "impl", "Library"}
_FIRST_PARAMETERS = ("name", "op", "qualname", "ns")


def op_names(variant: Path, modules: Mapping[Path, ast.Module]) -> Iterator[Finding]:
    for path, module in modules.items():
        constants = _assigned_once(module)
        # Either a variant's name, or the package's folder in a project, tells the framework.
        folders = (variant.name, path.relative_to(variant).parts[0])
        is_tvm_ffi = any(re.match(r"tvm-ffi(-ext$|-?\d)", folder) for folder in folders)
        prefixer = f"{'torch_' * is_tvm_ffi}add_op_namespace_prefix"
        imported = {
            alias.asname or alias.name: f"{node.module}.{alias.name}"
            for node in ast.walk(module)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
            written = ast.unparse(call.func)
            if namespace := _fixed_namespace(call, imported.get(written, written), constants):
                yield Finding(
                    "op names",
                    f"{path.relative_to(variant)}:{call.lineno}",
                    f"{written} uses the fixed namespace {namespace!r}; "
                    f"name the op with {prefixer}(...) from ._ops",
                )


def _fixed_namespace(call: ast.Call, callee: str, constants: Mapping[str, ast.expr]) -> str | None:
    owner, _, function = callee.rpartition(".")
    in_torch = owner in ("torch.library", "library") and function in _REGISTERING_IN_TORCH
    named = [keyword.value for keyword in call.keywords if keyword.arg in _FIRST_PARAMETERS]
    if not (function in _REGISTERING or in_torch) or not (call.args or named):
        return None
    text = _text((call.args or named)[0], constants)
    namespace, separator, _ = text.partition("::")
    if function == "Library":
        # One that only implements others' ops, or `_`, defines nothing.
        is_named = namespace != "_" and "'IMPL'" not in ast.unparse(call)
    else:
        is_named = bool(separator)
    return namespace if is_named and "\0" not in namespace else None


def _text(node: ast.expr, constants: Mapping[str, ast.expr]) -> str:
    """The string's value, with a null character for each part that only running would tell."""
    match node:
        case ast.Constant(value=str(value)):
            return value
        case ast.Name(id=name) if name in constants:
            return _text(constants[name], {k: v for k, v in constants.items() if k != name})
        case ast.FormattedValue(value=inner):
            return _text(inner, constants)
        case ast.JoinedStr(values=parts):
            return "".join(_text(part, constants) for part in parts)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _text(left, constants) + _text(right, constants)
    return "\0"


def _assigned_once(module: ast.Module) -> dict[str, ast.expr]:
    bound = [
        node.id if isinstance(node, ast.Name) else node.arg
        for node in ast.walk(module)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
    ]
    return {
        target.id: node.value
        for node in module.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name) and bound.count(target.id) == 1
    }
