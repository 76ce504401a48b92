"""Read a source and the project's headers that it may include, without running a compiler."""

import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

from kernel_kiln.cxx.lexer import code_only, without_comments
from kernel_kiln.util import resources
from kernel_kiln.util.paths import can_normalise

_REGISTRATION = str(resources.CMAKE / "include/torch-ext/registration.h")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.MULTILINE)
_GUARD = r"\w+_(?:H|HPP|CUH)_*"
# Macros that come from the command line or the compiler, and so no header can change.
_SETTLED = (
    rf"\w+_KERNEL|USE_(?:CUDA|ROCM|XPU)|NDEBUG|__(?!cpp_lib)\w+|_WIN32|_MSC_VER|defined|{_GUARD}"
)
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:if|ifdef|ifndef|elif)\b(.*)", re.MULTILINE)


class SourceText:
    """Conditions are not evaluated, so this covers more than the compiler will read."""

    def __init__(self, root: Path, source: str, command: list[str]) -> None:
        self._folders = [str(root / word[2:]) for word in command if word.startswith("-I")]
        self._macros = [word[2:] for word in command if word.startswith("-D")]
        self._source = os.path.normpath(root / source)
        # By absolute path, without comments.
        self.files: dict[str, str] = {}
        # What is included from outside the include folders: Torch, CUDA, the standard library.
        self.foreign: dict[str, None] = {}
        pending = [self._source]
        while pending:
            path = pending.pop()
            if path not in self.files:
                self.files[path], includes = _parsed(Path(path).read_text(errors="replace"))
                for include in includes:
                    if found := self._find(path, include):
                        pending.append(found)
                    else:
                        self.foreign[include[2]] = None

    @cached_property
    def code(self) -> str:
        """Without includes and literals: only what the compiler looks up."""
        own = [text for path, text in self.files.items() if path != _REGISTRATION]
        return code_only(_INCLUDE.sub("", "\n".join([*own, *self._macros])))

    def tested_macros(self) -> list[str]:
        """The names in `#if` lines whose values may come from a header."""
        return sorted({name for line in _CONDITION.findall(self.code) for name in _unsettled(line)})

    def preamble(self) -> str:
        """The foreign includes that come before anything that could change their meaning."""
        lines = []
        for line in self._leading_lines(self._source, ()):
            if line is None:
                break
            lines.append(line)
        depth = sum(line.startswith("#if") - line.startswith("#endif") for line in lines)
        return "".join(f"{line}\n" for line in [*lines, *["#endif"] * depth])

    def _leading_lines(self, path: str, including: tuple[str, ...]) -> Iterator[str | None]:
        """Yield directives as the preprocessor meets them, and None at anything else."""
        for written in filter(None, map(str.strip, self.files[path].split("\n"))):
            line = re.sub(r"^#\s*", "#", written)
            include, condition = _INCLUDE.match(line), _CONDITION.match(line)
            found = self._find(path, include) if include else None
            if found == _REGISTRATION:
                yield "#include <Python.h>"
            elif found and found not in including:
                yield from self._leading_lines(found, (*including, path))
            elif include and not found:
                yield f"#include <{include[2]}>"
            elif (condition and not _unsettled(condition[1])) or line in ("#else", "#endif"):
                yield line
            elif not re.fullmatch(rf"#pragma once|#define\s+{_GUARD}", line):
                yield None

    def _find(self, including: str, include: re.Match[str]) -> str | None:
        # Plain strings: with pathlib, a kernel of some hundred sources would wait for seconds.
        beside = [including.rpartition("/")[0]] if include[1] == '"' else []
        name = include[2]
        paths = [name] if name[0] == "/" else (f"{f}/{name}" for f in (*beside, *self._folders))
        return next(map(_normal, filter(os.path.isfile, paths)), None)


def _normal(path: str) -> str:
    return os.path.normpath(path) if can_normalise(path) else os.path.realpath(path)


@cache
def _parsed(text: str) -> tuple[str, list[re.Match[str]]]:
    """Sources share most of their headers."""
    bare = without_comments(text)
    return bare, list(_INCLUDE.finditer(bare))


def _unsettled(condition: str) -> list[str]:
    names = re.findall(r"\b[A-Za-z_]\w*", condition)
    return [name for name in names if not re.fullmatch(_SETTLED, name)]
