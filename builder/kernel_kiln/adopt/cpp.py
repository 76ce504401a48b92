"""Copy the C++ and CUDA sources, and move their ops into the kernel's own namespace."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.adopt.build_toml import Tables, is_outside
from kernel_kiln.adopt.edits import Edit, applied
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.cxx.includes import Include, IncludePath, includes_in
from kernel_kiln.cxx.lexer import blank_comments
from kernel_kiln.project.files import list_headers

_NAME = b"TORCH_EXTENSION_NAME"
_REGISTRATION = re.compile(
    rb"""(?x) \b(?P<macro>(STABLE_)?TORCH_LIBRARY (?P<kind>_IMPL|_FRAGMENT)? (?P<expand>_EXPAND)? )
         \s* \( \s* (?P<namespace>\w+) \s* ,"""
)
_PYBIND = re.compile(rb"\bPYBIND11_MODULE\s*\(\s*(?P<module>\w+)")
# Extending these means overriding Torch, so their names must stay.
_TORCHS_OWN = {b"aten", b"prim", b"prims", b"quantized", b"c10d", b"_"}


class AdoptedCpp(NamedTuple):
    files: dict[str, bytes]
    # Those that Python code knew the library's ops by, and that are now the kernel's id.
    moved_namespaces: frozenset[str]
    has_pybind: bool


def adopt_sources(copy: Path, tables: Tables, modules: Iterable[str], todos: Todos) -> AdoptedCpp:
    """`modules` are the extensions' names, which TORCH_EXTENSION_NAME stood for."""
    sections = [table for title, table in tables.items() if title.startswith("kernel.")]
    folders = [folder for section in sections for folder in section.get("include", ())]
    used = _read(copy, [path for each in sections for path in each["src"]], folders, todos)
    code = b"\n".join(map(_uncommented, used.values()))
    defining = (found for found in _REGISTRATION.finditer(code) if found["kind"] != b"_IMPL")
    defined = {found["namespace"] for found in defining} - _TORCHS_OWN
    macros = set(re.findall(rb"#\s*define\s+(\w+)", code))
    # The NAME of a project's own `#define TORCH_LIBRARY_EXPAND(NAME, M) ...` is no namespace.
    parameters = re.findall(rb"#\s*define\s+\w*TORCH_LIBRARY\w*\(\s*(\w+)", code)
    fixed = defined - {_NAME, *parameters}
    # Two namespaces may define one op, and a macro's value is unknown.
    is_certain = len(defined) == 1 and not any(n in macros or n.isupper() for n in fixed)
    has_own_header = any(Path(path).name == "registration.h" for path in used)
    namespace = min(fixed) if fixed and is_certain and not has_own_header else None
    moved = {namespace.decode()} if namespace else set()
    if _NAME in defined:
        moved |= {module.rpartition(".")[2] for module in modules}
    files = {path: applied(text, _edits(text, namespace)) for path, text in used.items()}
    _add_code_todos(files, fixed | {name.encode() for name in moved}, todos)
    for language in {section["language"] for section in sections}:
        linked = (path for each in sections if each["language"] == language for path in each["src"])
        _add_module_todos({path: files[path] for path in linked}, todos)
    for path in list_headers(copy, []):
        if path not in files and (copy / path).is_file():
            files[path] = (copy / path).read_bytes()
    return AdoptedCpp(files, frozenset(moved), bool(_PYBIND.search(code)))


def _read(copy: Path, sources: list[str], folders: list[str], todos: Todos) -> dict[str, bytes]:
    """The sources, and the project's files that they include."""
    files: dict[str, bytes] = {}

    def read(path: str) -> Iterator[Include]:
        if not is_outside(path):
            files[path] = (copy / path).read_bytes()
            # A header beside the file is copied even if it is included in angle brackets.
            for include in includes_in(os.fsdecode(_uncommented(files[path]))):
                yield include._replace(is_quoted=True)

    for path, include, header in IncludePath(folders, copy).follow(sources, read):
        if header and is_outside(header):
            line = os.fsdecode(_uncommented(files[path])).count("\n", 0, include.offset) + 1
            text = f"{include.name} is outside the project; copy it in"
            todos.add(todos.source / path, line, text)
    return files


def _uncommented(text: bytes) -> bytes:
    """Latin-1 has a character for each byte, so that offsets hold in any encoding."""
    return blank_comments(text.decode("latin-1")).encode("latin-1")


def _edits(text: bytes, namespace: bytes | None) -> Iterator[Edit]:
    code = _uncommented(text)
    for match in _PYBIND.finditer(code):
        yield Edit(*match.span("module"), _NAME)
    if namespace is None:
        return
    needs_header = False
    for match in _REGISTRATION.finditer(code):
        if match["namespace"] == namespace:
            yield Edit(*match.span("namespace"), _NAME)
            # Torch's macro for fragments expands its argument already.
            if match["kind"] != b"_FRAGMENT" and not match["expand"]:
                yield Edit(match.end("macro"), match.end("macro"), b"_EXPAND")
                needs_header = True
    named = rb'(?:\.(?:def|impl)|TORCH_SELECTIVE_(?:SCHEMA|NAME))\s*\(\s*"(%s::)' % namespace
    yield from (Edit(*match.span(1), b"") for match in re.finditer(named, code))
    if needs_header:
        # First, where no `#if` or namespace can hold it.
        start = len(code) - len(code.removeprefix(b"\xef\xbb\xbf").lstrip())
        yield Edit(start, start, b'#include "registration.h"\n')


def _add_code_todos(files: dict[str, bytes], namespaces: set[bytes], todos: Todos) -> None:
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
        for pattern, todo in advice.items():
            for match in re.finditer(pattern, code):
                todos.add(path, _line(match), todo.format(match[1].decode()))


def _add_module_todos(files: dict[str, bytes], todos: Todos) -> None:
    found = [(p, m) for p, text in files.items() if (m := _PYBIND.search(_uncommented(text)))]
    for path, match in found[1:]:
        text = f"a library has one PYBIND11_MODULE; move these bindings into that of {found[0][0]}"
        todos.add(path, _line(match), text)


def _line(match: re.Match[bytes]) -> int:
    return match.string.count(b"\n", 0, match.start()) + 1
