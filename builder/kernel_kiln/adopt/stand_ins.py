"""Write the Python module that stands for an extension, so that its imports still work."""

from collections.abc import Collection, Iterator

from kernel_kiln.adopt.code_files import Module
from kernel_kiln.adopt.cpp import AdoptedCpp
from kernel_kiln.adopt.pybind11 import Block
from kernel_kiln.adopt.statements import Bound
from kernel_kiln.audit.stand_ins import MARK, REGISTERS_ONLY

_PYBIND11_NAMES = 'globals().update({{k: v for k, v in vars({}).items() if k[:2] != "__"}})'


def has_bindings(module: Module, sources: AdoptedCpp) -> bool:
    return any(block.ops or block.keeps_pybind11 for block in _blocks(module, sources))


def stand_in(module: Module, sources: AdoptedCpp, backends: Collection[str], depth: int) -> bytes:
    """`depth` is 1 for a file at the top of the package."""
    blocks = _blocks(module, sources)
    purpose = "it has what that bound." if has_bindings(module, sources) else REGISTERS_ONLY
    lines = [f'"""{MARK} {purpose}"""', "", f"from {'.' * depth}_ops import ops as _kernel_ops"]
    body = list(_assignments(blocks, module))
    for block in (block for block in blocks if block.keeps_pybind11):
        line = _PYBIND11_NAMES.format(".".join(filter(None, ("_kernel_ops", block.submodule))))
        if block.submodule and not module.always_has(block.path):
            line = f'if hasattr(_kernel_ops, "{block.submodule}"):\n    {line}'
        body += [] if line in body else [line]
    if set(backends) - module.backends and (witnesses := _witnesses(module, sources)):
        # Code that tries to import the extension learns from that whether it was built.
        message = f"{module.name} is only in builds for {' and '.join(sorted(module.backends))}"
        present = " or ".join(f'hasattr(_kernel_ops, "{name}")' for name in witnesses)
        present = f"({present})" if witnesses[1:] else present
        lines += ["", f"if not {present}:", f"    raise ImportError({message!r}, name=__name__)"]
    elif not body:
        lines[-1] += "  # noqa: F401"
    return "\n".join([*lines, *([""] if body else []), *body, ""]).encode()


def _blocks(module: Module, sources: AdoptedCpp) -> list[Block]:
    return [block for block in sources.bindings.blocks if block.path in module.files]


def _witnesses(module: Module, sources: AdoptedCpp) -> list[str]:
    """Names in `ops`, of which a build that has the extension has one or more."""
    others = [each for each in sources.modules if each.backends - module.backends]
    own = module.files - {path for each in others for path in each.files}
    is_certain: dict[str, bool] = {}
    for block in _blocks(module, sources):
        if block.path in own:
            is_certain |= {block.op_name(each): not each.is_conditional for each in block.ops}
            is_certain |= {block.submodule: True} if block.submodule else {}
    for path in sorted(own):
        is_certain |= sources.registered.ops.get(path, {})
    return [name for name in is_certain if is_certain[name]][:1] or list(is_certain)


def _assignments(blocks: list[Block], module: Module) -> Iterator[str]:
    by_op: dict[str, list[Bound]] = {}
    for block in blocks:
        for bound in block.ops:
            is_conditional = bound.is_conditional or not module.always_has(block.path)
            overloads = by_op.setdefault(block.op_name(bound), [])
            overloads.append(bound._replace(is_conditional=is_conditional))
    for op, overloads in by_op.items():
        first = overloads[0]
        # A macro may have made the bound name from that of a function that was renamed.
        name = module.old_names.get(first.name, first.name)
        lines = [f"{name} = _kernel_ops.{op}{'()' if first.is_constant else ''}"]
        if doc := "\n".join(dict.fromkeys(each.doc for each in overloads if each.doc)):
            text = doc.encode("latin-1", errors="replace").decode(errors="replace")
            lines.append(f"{name}.__doc__ = {text!r}")
        if all(each.is_conditional for each in overloads):
            lines = [f'if hasattr(_kernel_ops, "{op}"):', *(f"    {line}" for line in lines)]
        yield from lines
