"""Prepare the extensions of a backend to become one library."""

import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from kernel_kiln.adopt.outline import outline_of
from kernel_kiln.adopt.setup_py import Extension, Setup, is_outside, joined_flags
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.cxx.lexer import blank_comments, words_in
from kernel_kiln.project.files import list_headers

C_SUFFIXES = (".c", ".s", ".S")
# One declaration, or else all that follows, which may be too much.
_C_LINKAGE = re.compile(r'(?s)extern\s*"C"\s*(\{.*|[^;{]*)')
_SUFFIXES = (".cpp", ".cc", ".cxx", ".cu", *C_SUFFIXES)


def with_usable_sources(copy: Path, setups: Mapping[str, Setup], todos: Todos) -> dict[str, Setup]:
    """Each source that Kiln cannot compile becomes a to-do."""
    usable = {}
    for backend, setup in setups.items():
        extensions = [
            replace(e, sources=sorted(set(_usable(copy, e, todos)))) for e in setup.extensions
        ]
        usable[backend] = replace(setup, extensions=extensions)
    return usable


def _usable(copy: Path, extension: Extension, todos: Todos) -> Iterator[str]:
    for source in extension.sources:
        if is_outside(source):
            problem = "is outside the project; copy it in"
        elif not (copy / source).is_file():
            problem = "is missing; supply it"
        elif not source.endswith(_SUFFIXES):
            problem = "is not C, C++, CUDA or assembly; generate a source from it"
        elif source.endswith(".c") and _was_compiled_as_cxx(copy, source, extension):
            todos.note(f"{source} is now {source}pp, since cpp_extension compiled it as C++")
            shutil.copyfile(copy / source, copy / f"{source}pp")
            yield f"{source}pp"
            continue
        else:
            yield source
            continue
        text = f"{source} {problem}, and add it to src in build.toml"
        todos.in_setup(extension.line, text, near=Path(source).name)


def _was_compiled_as_cxx(copy: Path, source: str, extension: Extension) -> bool:
    """With Ninja, cpp_extension gives a .c file to g++. Its callers then need no `extern "C"`."""
    if f"{source}pp" in extension.sources:
        return False
    declared = outline_of((copy / source).read_text("latin-1")).declarations
    defined = {each.name for each in declared if each.kind == "function" and each.body is not None}
    for path in (copy / path for path in (*extension.sources, *list_headers(copy, []))):
        text = path.read_text("latin-1") if path.is_file() and path != copy / source else ""
        for found in _C_LINKAGE.finditer(blank_comments(text) if '"C"' in text else ""):
            # A macro may stand for those words.
            is_macro = found.string[: found.start()].rpartition("\n")[2].lstrip().startswith("#")
            if is_macro or "#include" in found[0] or not defined.isdisjoint(words_in(found[0])):
                return False
    return bool(defined)


def merged_extensions(setup: Setup, todos: Todos) -> list[Extension]:
    """One for each set of flags. A library has each source once, so the largest extension gets it.

    Many projects build an extension for the CPU beside one that has the same sources and more.
    """
    owners: dict[str, Extension] = {}
    for extension in sorted(setup.extensions, key=lambda each: (-len(each.sources), -each.is_cuda)):
        for source in extension.sources:
            owner = owners.setdefault(source, extension)
            is_contained = {*extension.sources} < {
                *owner.sources
            } or extension.is_cuda < owner.is_cuda
            if _macros(owner) != _macros(extension) and not is_contained:
                text = f"{owner.name} and {extension.name} compile {source} with different macros"
                fix = "now it has the first's; if both are needed, include it from a second source"
                todos.in_setup(extension.line, f"{text}, and {fix}")
    merged: dict[str, Extension] = {}
    for extension in setup.extensions:
        if own := [source for source in extension.sources if owners[source] is extension]:
            key = repr([extension.cxx, extension.nvcc, extension.link, extension.links_device_code])
            first = merged.get(key, replace(extension, sources=[]))
            merged[key] = replace(first, sources=sorted([*first.sources, *own]))
    return list(merged.values())


def _macros(extension: Extension) -> set[str]:
    flags = joined_flags([*extension.cxx, *(extension.nvcc if extension.has_device_code else ())])
    return {flag for flag in flags if flag.startswith(("-D", "-U"))}
