"""The draft's build.toml."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.adopt.chores import Chores
from kernel_kiln.adopt.flags import is_outside, section_keys, stable_abi
from kernel_kiln.adopt.recording import Extension, Setup
from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.project.validators import as_table
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.variant.requirements import distribution_of

# By their titles.
Tables = dict[str, dict[str, Any]]

# Torch is implied, and the others serve only the old build.
_NEEDLESS = ("torch", "ninja", "packaging", "setuptools", "wheel", "pybind11")
_PYTHON_DEPENDS = {
    "general": ("einops", "helion", "tvm-ffi"),
    "general.cuda": ("nvidia-cutlass-dsl",),
}
_WIDTH = 100


def source_tables(copy: Path, setups: Mapping[str, Setup], chores: Chores) -> Tables:
    """A section for each extension on each backend, since their flags may differ."""
    tables: Tables = {"torch": {}}
    if stable := {name: str(v) for name, each in setups.items() if (v := stable_abi(each))}:
        tables["torch.stable-abi"] = stable
    for backend, setup in setups.items():
        for number, extension in enumerate(setup.extensions, 1):
            title = f"kernel.{backend}" + f"-{number}" * (len(setup.extensions) > 1)
            tables[title] = {
                "language": f"cpp-{backend}",
                "depends": ["torch"],
                "src": sorted(set(_sources(copy, extension, chores))),
                **section_keys(setup, extension, chores),
            }
        for other in setup.extensions[1:]:
            text = (
                f"{other.name} and {setup.extensions[0].name} are now one library; "
                "rename any function that both define"
            )
            chores.in_setup(other.line, text)
        for name in setup.unsupported:
            chores.in_setup(1, f"Kiln has nothing like {name}; see what it is for", near=name)
    return tables


def _sources(copy: Path, extension: Extension, chores: Chores) -> Iterator[str]:
    for source in extension.sources:
        if is_outside(source):
            fault = "is outside the project; copy it in"
        elif not (copy / source).is_file():
            fault = "is missing; supply it"
        elif not source.endswith(tuple(LANGUAGES)):
            fault = "is not C++ or CUDA; copy it in as a .cpp file"
        else:
            yield source
            continue
        text = f"{source} {fault}, and add it to src in build.toml"
        chores.in_setup(extension.line, text, near=Path(source).name)


def declared_project(copy: Path) -> dict[str, Any]:
    """The [project] table of pyproject.toml, which says what some setup.py files do not."""
    path = copy / "pyproject.toml"
    try:
        return (
            as_table(tomllib.loads(path.read_text("utf-8")).get("project"))
            if path.is_file()
            else {}
        )
    except ValueError as error:
        raise KilnError(f"the project's pyproject.toml is not valid TOML: {error}") from None


def add_python_depends(tables: Tables, requirements: list[str], chores: Chores) -> None:
    known = {
        distribution_of(name): (title, name)
        for title, names in _PYTHON_DEPENDS.items()
        for name in names
    }
    written = (match[0] for each in requirements if (match := re.match(r"\w[\w.-]*", each.strip())))
    for distribution in dict.fromkeys(written):
        plain = distribution.lower().replace("_", "-")
        if plain in known:
            title, name = known[plain]
            tables.setdefault(title, {}).setdefault("python-depends", []).append(name)
        elif plain not in _NEEDLESS:
            text = f"a kernel cannot depend on {distribution}; do without it, or tell your users"
            chores.in_setup(1, text, near=distribution)


def toml(tables: Tables) -> bytes:
    def entry(key: str, value: Any) -> str:
        line = f"{key} = {_literal(value)}\n"
        if len(line) <= _WIDTH or not isinstance(value, list):
            return line
        return f"{key} = [\n" + "".join(f"  {_literal(each)},\n" for each in value) + "]\n"

    return "\n".join(
        f"[{title}]\n" + "".join(entry(*item) for item in table.items())
        for title, table in tables.items()
    ).encode(errors="replace")


def _literal(value: Any) -> str:
    """JSON's strings, numbers and arrays are TOML's, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
