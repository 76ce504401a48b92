"""Copy the C++ and CUDA sources, and move their ops into the kernel's own namespace."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.adopt.chores import Chores
from kernel_kiln.adopt.document import Tables
from kernel_kiln.adopt.edits import Edit, applied
from kernel_kiln.adopt.flags import is_outside
from kernel_kiln.project.files import list_headers

_NAME = b"TORCH_EXTENSION_NAME"
_REGISTRATION = rb"\b((?:STABLE_)?TORCH_LIBRARY(_IMPL|_FRAGMENT)?(_EXPAND)?)\s*\(\s*(\w+)\s*,"
_PYBIND = rb"\bPYBIND11_MODULE\s*\(\s*(\w+)"
_INCLUDE = rb'(?m)^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)'
_TOKEN = rb"""(?s)R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|(//[^\n]*|/\*.*?\*/)"""
# Extending these means overriding Torch, so their names must stay.
_TORCHS_OWN = {b"aten", b"prim", b"prims", b"quantized", b"c10d", b"_"}


@dataclass(frozen=True)
class Sources:
    files: dict[str, bytes]
    # Those that Python code knew the library's ops by, and that are now the kernel's id.
    moved_namespaces: frozenset[str]
    has_pybind: bool


def adopt_sources(copy: Path, tables: Tables, modules: Iterable[str], chores: Chores) -> Sources:
    """`modules` are the extensions' names, which TORCH_EXTENSION_NAME stood for."""
    sections = [table for title, table in tables.items() if title.startswith("kernel.")]
    folders = [folder for section in sections for folder in section.get("include", ())]
    used = _reached(copy, [path for each in sections for path in each["src"]], folders, chores)
    code = b"\n".join(map(_uncommented, used.values()))
    found = re.findall(_REGISTRATION, code)
    defined = {name for _, kind, _, name in found if kind != b"_IMPL"} - _TORCHS_OWN
    macros = set(re.findall(rb"#\s*define\s+(\w+)", code))
    fixed = defined - {_NAME} - _macro_parameters(code)
    # Two namespaces may define one op, and a macro's value is unknown.
    is_certain = len(defined) == 1 and not any(n in macros or n.isupper() for n in fixed)
    has_own_header = any(Path(path).name == "registration.h" for path in used)
    namespace = min(fixed) if fixed and is_certain and not has_own_header else None
    moved = {namespace.decode()} if namespace else set()
    if _NAME in defined:
        moved |= {module.rpartition(".")[2] for module in modules}
    files = {path: applied(text, _edits(text, namespace)) for path, text in used.items()}
    _name_the_rest(files, fixed | {name.encode() for name in moved}, chores)
    for language in {section["language"] for section in sections}:
        linked = (path for each in sections if each["language"] == language for path in each["src"])
        _name_second_modules({path: files[path] for path in linked}, chores)
    headers = filter(lambda path: (copy / path).is_file(), list_headers(copy, []))
    files = {path: (copy / path).read_bytes() for path in headers} | files
    return Sources(files, frozenset(moved), bool(re.search(_PYBIND, code)))


def _reached(
    copy: Path, pending: list[str], folders: list[str], chores: Chores
) -> dict[str, bytes]:
    """The sources, and the project's files that they include."""
    files: dict[str, bytes] = {}
    while pending:
        if (path := pending.pop()) in files:
            continue
        files[path] = (copy / path).read_bytes()
        for match in re.finditer(_INCLUDE, _uncommented(files[path])):
            name, searched = os.fsdecode(match[1]), [str(Path(path).parent), *folders]
            places = (os.path.normpath(Path(folder, name)) for folder in searched)
            found = next((place for place in places if (copy / place).is_file()), None)
            if found and not is_outside(found):
                pending.append(found)
            elif found:
                line = _line(files[path], match.start())
                chores.add(chores.source / path, line, f"{name} is outside the project; copy it in")
    return files


def _uncommented(text: bytes) -> bytes:
    """With blanks for comments, so that every offset holds."""
    return re.sub(_TOKEN, lambda m: re.sub(rb"[^\n]", b" ", m[0]) if m[2] else m[0], text)


def _macro_parameters(code: bytes) -> set[bytes]:
    """As in a project's own `#define TORCH_LIBRARY_EXPAND(NAME, M) TORCH_LIBRARY(NAME, M)`."""
    return set(re.findall(rb"#\s*define\s+\w*TORCH_LIBRARY\w*\(\s*(\w+)", code))


def _edits(text: bytes, namespace: bytes | None) -> Iterator[Edit]:
    code = _uncommented(text)
    for match in re.finditer(_PYBIND, code):
        yield Edit(*match.span(1), _NAME)
    if namespace is None:
        return
    needs_header = False
    for match in re.finditer(_REGISTRATION, code):
        if match[4] == namespace:
            yield Edit(*match.span(4), _NAME)
            # Torch's macro for fragments expands its argument already.
            if match[2] != b"_FRAGMENT" and not match[3]:
                yield Edit(match.end(1), match.end(1), b"_EXPAND")
                needs_header = True
    named = rb'(?:\.(?:def|impl)|TORCH_SELECTIVE_(?:SCHEMA|NAME))\s*\(\s*"(%s::)' % namespace
    yield from (Edit(*match.span(1), b"") for match in re.finditer(named, code))
    if needs_header:
        # First, where no `#if` or namespace can hold it.
        start = len(code) - len(code.removeprefix(b"\xef\xbb\xbf").lstrip())
        yield Edit(start, start, b'#include "registration.h"\n')


def _name_the_rest(files: dict[str, bytes], namespaces: set[bytes], chores: Chores) -> None:
    names = b"|".join(sorted(namespaces)) or b"(?!)"
    advice = {
        rb"TORCH_LIBRARY\w*\s*\(\s*(%s)\s*," % names: (
            'the op namespace {} is fixed; include "registration.h", and use its _EXPAND macro '
            "with TORCH_EXTENSION_NAME, then ._ops in Python"
        ),
        rb'"(%s)::' % names: (
            'if this names an op, write STRINGIFY(TORCH_EXTENSION_NAME) "::..." in place of {}'
        ),
        rb"\b(PyInit_\w+)\s*\(": (
            "remove {}, which nothing calls now: Kiln defines the module. "
            "If that module has functions, register them as ops"
        ),
        rb"\.\s*(set_python_module|impl_abstract_pystub)\s*\(": (
            "remove {}: a loaded kernel has another module name, so torch.compile would fail"
        ),
        rb"\b(RegisterOperators)\b": "replace {} with TORCH_LIBRARY_EXPAND",
    }
    for path, text in files.items():
        code = _uncommented(text)
        for pattern, chore in advice.items():
            for match in re.finditer(pattern, code):
                chores.add(path, _line(code, match.start()), chore.format(match[1].decode()))


def _name_second_modules(files: dict[str, bytes], chores: Chores) -> None:
    found = [(p, m) for p, text in files.items() if (m := re.search(_PYBIND, _uncommented(text)))]
    for path, match in found[1:]:
        text = f"a library has one PYBIND11_MODULE; move these bindings into that of {found[0][0]}"
        chores.add(path, _line(match.string, match.start()), text)


def _line(text: bytes, offset: int) -> int:
    return text.count(b"\n", 0, offset) + 1
