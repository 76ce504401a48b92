"""The draft's build.toml."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.adopt.flags import is_outside, section_keys, stable_abi
from kernel_kiln.adopt.setup_py import Extension, Setup
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.variant.requirements import distribution_of

# The tables of build.toml, by their titles.
Tables = dict[str, dict[str, Any]]

# Torch is implied, and the others serve only the old build.
_NOT_NEEDED = ("torch", "ninja", "packaging", "setuptools", "wheel", "pybind11")
# The names that python-depends accepts, and the table that each belongs in.
_PYTHON_DEPENDS = dict.fromkeys(("einops", "helion", "tvm-ffi"), "general")
_PYTHON_DEPENDS["nvidia-cutlass-dsl"] = "general.cuda"
_WIDTH = 100


def source_tables(copy: Path, setups: Mapping[str, Setup], todos: Todos) -> Tables:
    """A section for each extension on each backend, since their flags may differ."""
    tables: Tables = {"torch": {}}
    if stable := {name: str(v) for name, each in setups.items() if (v := stable_abi(each))}:
        tables["torch.stable-abi"] = stable
    for backend, setup in setups.items():
        for number, extension in enumerate(setup.extensions, 1):
            title = f"kernel.{backend}-{number}" if setup.extensions[1:] else f"kernel.{backend}"
            tables[title] = {
                "language": f"cpp-{backend}",
                "depends": ["torch"],
                "src": sorted(set(_sources(copy, extension, todos))),
                **section_keys(setup, extension, todos),
            }
        for other in setup.extensions[1:]:
            merged = f"{other.name} and {setup.extensions[0].name} are now one library"
            todos.in_setup(other.line, f"{merged}; rename any function that both define")
        for name in setup.unsupported:
            todos.in_setup(1, f"Kiln has nothing like {name}; see what it is for", near=name)
    return tables


def _sources(copy: Path, extension: Extension, todos: Todos) -> Iterator[str]:
    for source in extension.sources:
        if is_outside(source):
            problem = "is outside the project; copy it in"
        elif not (copy / source).is_file():
            problem = "is missing; supply it"
        elif not source.endswith(tuple(LANGUAGES)):
            problem = "is not C++ or CUDA; copy it in as a .cpp file"
        else:
            yield source
            continue
        text = f"{source} {problem}, and add it to src in build.toml"
        todos.in_setup(extension.line, text, near=Path(source).name)


def add_python_depends(tables: Tables, requirements: list[str], todos: Todos) -> None:
    known = {distribution_of(name): name for name in _PYTHON_DEPENDS}
    written = (match[0] for each in requirements if (match := re.match(r"\w[\w.-]*", each.strip())))
    for distribution in dict.fromkeys(written):
        plain = distribution.lower().replace("_", "-")
        if name := known.get(plain):
            tables.setdefault(_PYTHON_DEPENDS[name], {}).setdefault("python-depends", []).append(
                name
            )
        elif plain not in _NOT_NEEDED:
            text = f"a kernel cannot depend on {distribution}; do without it, or tell your users"
            todos.in_setup(1, text, near=distribution)


def toml(tables: Tables) -> bytes:
    lines = []
    for title, table in tables.items():
        lines.append(f"[{title}]")
        for key, value in table.items():
            line = f"{key} = {_literal(value)}"
            if len(line) >= _WIDTH and isinstance(value, list):
                lines += [f"{key} = [", *(f"  {_literal(each)}," for each in value), "]"]
            else:
                lines.append(line)
        lines.append("")
    return "\n".join(lines).encode(errors="replace")


def _literal(value: Any) -> str:
    """JSON's strings, numbers and arrays are TOML's, except for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
