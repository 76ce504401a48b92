"""Follow a source's includes through the project's headers, without running a compiler."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.cxx.lexer import blank_comments, code_only, without_comments
from kernel_kiln.util import resources
from kernel_kiln.util.paths import can_normalise

_KILN_HEADERS = f"{resources.CMAKE}/include/"
_REGISTRATION = f"{_KILN_HEADERS}torch-ext/registration.h"
_INCLUDE = re.compile(r'(?mx)^[ \t]* \# [ \t]* include [ \t]* (?P<mark>["<])(?P<name>[^">\n]+)[">]')
_CONDITION = re.compile(r"(?mx) ^[ \t]* \# [ \t]* (?:if|ifdef|ifndef|elif)\b (?P<expression>.*)")
_INCLUDE_GUARD = r"\w+_(?:H|HPP|CUH)_*"
# The names in a condition whose values no header of a library can change.
_FIXED_NAME = re.compile(
    rf"""(?x)
      \w+_KERNEL | USE_(?:CUDA|ROCM|XPU) | NDEBUG   # From the command line.
    | __(?!cpp_lib)\w+ | _WIN32 | _MSC_VER          # From the compiler. Headers set __cpp_lib_*.
    | defined | {_INCLUDE_GUARD}"""
)


class Include(NamedTuple):
    name: str
    # Whether it is written in quotes, and so may lie beside the file that includes it.
    is_quoted: bool
    offset: int


def includes_in(code: str) -> list[Include]:
    """`code` must have no comments. An include that a macro names is left out."""
    return [Include(m["name"], m["mark"] == '"', m.start()) for m in _INCLUDE.finditer(code)]


def unconditional_includes(text: str) -> Iterator[str]:
    """The names that are included outside every `#if`."""
    depth = 0
    for line in _lines(blank_comments(text.removeprefix("\ufeff"))):
        depth += _nesting(line)
        if depth == 0 and (include := _INCLUDE.match(line)):
            yield include["name"]


class IncludePath:
    """The folders that a compiler searches for headers. Relative paths start from `root`."""

    def __init__(self, folders: Iterable[str | Path], root: str | Path = ".") -> None:
        # Plain strings: with pathlib, a kernel of some hundred sources would wait for seconds.
        self._prefixes, self._root = [f"{Path(folder)}/" for folder in folders], str(root)

    def find(self, include: Include, including: str) -> str | None:
        beside = [including[: including.rfind("/") + 1]] if include.is_quoted else []
        for prefix in [""] if include.name.startswith("/") else beside + self._prefixes:
            path = prefix + include.name
            full = path if path.startswith("/") else f"{self._root}/{path}"
            if os.path.isfile(full):  # noqa: PTH113
                return os.path.normpath(path) if can_normalise(full) else os.path.realpath(full)
        return None

    def follow(
        self, sources: Iterable[str], read: Callable[[str], Iterable[Include]]
    ) -> Iterator[tuple[str, Include, str | None]]:
        """Yield (file, include, header or None). `read` is called once for each file reached."""
        pending, seen = list(sources), set()
        while pending:
            if (path := pending.pop()) not in seen:
                seen.add(path)
                for include in read(path):
                    if header := self.find(include, path):
                        pending.append(header)
                    yield path, include, header


class SourceText:
    """A source and its project headers. No `#if` is evaluated, so it may hold too many of them."""

    def __init__(self, root: Path, source: str, command: list[str]) -> None:
        self._search = IncludePath(root / word[2:] for word in command if word.startswith("-I"))
        self._macros = [word[2:] for word in command if word.startswith("-D")]
        self._source = os.path.normpath(root / source)
        # By absolute path, without comments.
        self.files: dict[str, str] = {}
        # What is included from outside the include folders: Torch, CUDA, the standard library.
        reached = self._search.follow([self._source], self._read)
        self.foreign = dict.fromkeys(include.name for _, include, header in reached if not header)

    def _read(self, path: str) -> list[Include]:
        self.files[path], includes = _parsed(Path(path).read_text(errors="replace"))
        return includes

    @cached_property
    def code(self) -> str:
        """Without includes and literals: only the names that the compiler looks up."""
        own = [text for path, text in self.files.items() if not path.startswith(_KILN_HEADERS)]
        return code_only(_INCLUDE.sub("", "\n".join([*own, *self._macros])))

    def tested_macros(self) -> list[str]:
        """The names in `#if` lines whose values may come from a header."""
        return sorted(_changeable_names(" ".join(_CONDITION.findall(self.code))))

    def preamble(self, until: Callable[[str], list[str] | None] = lambda _: None) -> str:
        """The foreign includes that come before anything that could change their meaning.

        If `until` gives a list for a header, the result ends with those in that header's place.
        """
        lines = []
        for line in self._leading_lines(self._source, ()):
            if line is None:
                break
            if (includes := includes_in(line)) and (last := until(includes[0].name)) is not None:
                lines += [f"#include <{name}>" for name in last]
                break
            lines.append(line)
        lines += ["#endif"] * sum(map(_nesting, lines))
        return "".join(f"{line}\n" for line in lines)

    def _leading_lines(self, path: str, including: tuple[str, ...]) -> Iterator[str | None]:
        """Yield directives as the preprocessor meets them, and None at anything else."""
        for line in _lines(self.files[path]):
            if includes := includes_in(line):
                header = self._search.find(includes[0], path)
                if header is None:
                    yield f"#include <{includes[0].name}>"
                elif header == _REGISTRATION:
                    yield "#include <Python.h>"
                elif header in including:
                    yield None
                else:
                    yield from self._leading_lines(header, (*including, path))
            elif condition := _CONDITION.match(line):
                yield None if _changeable_names(condition["expression"]) else line
            elif line in ("#else", "#endif"):
                yield line
            elif not re.fullmatch(rf"#pragma once|#define\s+{_INCLUDE_GUARD}", line):
                yield None


@cache
def _parsed(text: str) -> tuple[str, list[Include]]:
    """Cached, since sources share most of their headers."""
    code = without_comments(text)
    return code, includes_in(code)


def _lines(code: str) -> Iterator[str]:
    """The lines that are not empty, with no space around them or after a leading `#`."""
    return (re.sub(r"^#\s*", "#", line.strip()) for line in code.split("\n") if line.strip())


def _nesting(line: str) -> int:
    """1 if the line opens a conditional block, and -1 if it closes one."""
    return line.startswith("#if") - line.startswith("#endif")


def _changeable_names(condition: str) -> set[str]:
    names = re.findall(r"\b[A-Za-z_]\w*", condition)
    return {name for name in names if not _FIXED_NAME.fullmatch(name)}
