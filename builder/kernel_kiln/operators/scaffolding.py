"""Write an operator's folder, with all that its implementer must know."""

import inspect
import keyword
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import torch

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.aten_names import AtenName, read_name
from kernel_kiln.operators.user_process.layout import first_file
from kernel_kiln.scaffold.pyproject import write_files
from kernel_kiln.util import Diagnostic, KilnError, resources

_MODULES = ("linalg", "special", "fft")


class Scaffolded(TypedDict):
    written: list[str]
    # Their README.md was there already.
    kept: list[str]
    undocumented: list[str]


def scaffold(root: Path, operators: Sequence[str], *, force: bool) -> Scaffolded:
    if root.exists() and not root.is_dir():
        raise KilnError(f"{root} is a file; name a folder", "usage")
    names, problems = [], []
    for text in operators:
        try:
            names.append(read_name(text))
        except KilnError as error:
            problems.append(str(error))
    if problems:
        summary = "nothing was written; fix these names:"
        raise KilnError(Diagnostic("unknown-operator", summary, details=problems))
    names = list(dict.fromkeys(names))
    new = [name for name in names if force or not (root / name.folder / "README.md").exists()]
    pages = {f"{name.folder}/README.md": _page(name).encode() for name in new}
    write_files(root, pages, force=force)
    return Scaffolded(
        written=[name.folder for name in new],
        kept=[name.folder for name in names if name not in new],
        undocumented=[str(name) for name in names if not _documentation(name.operator)],
    )


def _page(name: AtenName) -> str:
    overloads = name.overloads()
    rows = [f"| `{o.folder}` | `{o.op._schema}` |" for o in AtenName(name.operator).overloads()]
    plain = [each for each in overloads if not schemas.destinations(each.op)] or overloads
    usual = max(plain, key=_is_usual)
    documentation = _documentation(name.operator) or "PyTorch has none."
    values = {
        "NAME": str(name),
        "FILE": first_file(name.folder),
        "FUNCTION": f"{name.folder}_kernel_impl",
        "PARAMETERS": _parameters(usual.op),
        "SCHEMA": str(usual.op._schema),
        "OVERLOADS": "\n".join(rows),
        # Indented, its own markup stays text.
        "DOCUMENTATION": textwrap.indent(documentation, "    "),
    }
    template = (resources.TEMPLATES / "ops/README.md.in").read_text(encoding="utf-8")
    return re.sub(r"@([A-Z_]+)@", lambda slot: values[slot[1]], template)


def _is_usual(overload: AtenName) -> tuple[bool, bool]:
    return torch.Tag.core in overload.op.tags, overload.overload in ("default", "Tensor")


def _parameters(op: Any) -> str:
    words = []
    for argument in op._schema.arguments:
        if argument.kwarg_only and "*" not in words:
            words.append("*")
        name = f"{argument.name}_" if keyword.iskeyword(argument.name) else argument.name
        has_default = argument.has_default_value()
        words.append(f"{name}={schemas.default_of(argument)!r}" if has_default else name)
    return ", ".join(words)


def _documentation(operator: str) -> str:
    """The longest, since the others mostly point to it."""
    module, _, rest = operator.partition("_")
    places = [(owner, operator) for owner in (torch, torch.nn.functional, torch.Tensor)]
    if module in _MODULES:
        places.append((getattr(torch, module), rest))
    found = (getattr(owner, name, None) for owner, name in places)
    # A class, a dtype or a module may bear an operator's name.
    texts = [each.__doc__ or "" for each in found if inspect.isroutine(each)]
    return inspect.cleandoc(max(texts, key=len, default=""))
