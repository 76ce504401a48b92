"""Find Python ops with a fixed namespace. Two versions of such a kernel cannot share a process."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel_kiln.util import Diagnostic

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
# The names that these functions give their first parameter.
_FIRST_PARAMETERS = ("name", "op", "qualname", "ns")


def op_names(variant: Path, modules: Mapping[Path, ast.Module]) -> Iterator[Diagnostic]:
    for path, module in modules.items():
        constants = assigned_once(module)
        # Either a variant's name, or the package's folder in a project, tells the framework.
        folders = (variant.name, path.relative_to(variant).parts[0])
        is_tvm_ffi = any(re.match(r"tvm-ffi(-ext$|-?\d)", folder) for folder in folders)
        prefixer = "torch_add_op_namespace_prefix" if is_tvm_ffi else "add_op_namespace_prefix"
        hint = f"name the op with {prefixer}(...) from ._ops"
        full_names: dict[str, str] = {}
        for node in ast.walk(module):
            if isinstance(node, ast.ImportFrom):
                full_names |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
            written = ast.unparse(call.func)
            if namespace := _fixed_namespace(call, full_names.get(written, written), constants):
                message = f"{written} uses the fixed namespace {namespace!r}"
                place = f"{path.relative_to(variant)}:{call.lineno}"
                yield Diagnostic("op-names", message, hint=hint, place=place)


def _fixed_namespace(call: ast.Call, callee: str, constants: Mapping[str, ast.expr]) -> str | None:
    owner, _, function = callee.rpartition(".")
    in_torch = owner in ("torch.library", "library") and function in _REGISTERING_IN_TORCH
    named = [keyword.value for keyword in call.keywords if keyword.arg in _FIRST_PARAMETERS]
    if not (function in _REGISTERING or in_torch) or not (call.args or named):
        return None
    text = text_of((call.args or named)[0], constants)
    namespace, separator, _ = text.partition("::")
    if function == "Library":
        # A library named `_`, or of the kind IMPL, defines no op.
        is_named = namespace != "_" and "'IMPL'" not in ast.unparse(call)
    else:
        is_named = bool(separator)
    return namespace if is_named and "\0" not in namespace else None


def text_of(node: ast.expr, constants: Mapping[str, ast.expr]) -> str:
    """The string's value, with a null character for each part known only at run time."""
    match node:
        case ast.Constant(value=str(value)):
            return value
        case ast.Name(id=name) if name in constants:
            return text_of(constants[name], {k: v for k, v in constants.items() if k != name})
        case ast.FormattedValue(value=inner):
            return text_of(inner, constants)
        case ast.JoinedStr(values=parts):
            return "".join(text_of(part, constants) for part in parts)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return text_of(left, constants) + text_of(right, constants)
    return "\0"


def assigned_once(module: ast.Module) -> dict[str, ast.expr]:
    bindings: Counter[str] = Counter()
    for node in ast.walk(module):
        if isinstance(node, ast.arg):
            bindings[node.arg] += 1
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bindings[node.id] += 1
    constants = {}
    for assignment in (node for node in module.body if isinstance(node, ast.Assign)):
        for target in assignment.targets:
            if isinstance(target, ast.Name) and bindings[target.id] == 1:
                constants[target.id] = assignment.value
    return constants
