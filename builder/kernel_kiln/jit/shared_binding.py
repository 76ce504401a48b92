"""Bind an extension's functions with binding.cpp, the one object that serves every extension.

That takes `functions=[...]`, or a source that ends in a module of plain `m.def` lines. Either
becomes a list of calls into kiln_functions.h, and the source then compiles without pybind11.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.jit import project
from kernel_kiln.jit.request import Request
from kernel_kiln.toolchain.torch import find_torch

# A library imports this if binding.cpp does not know one of its functions' types.
NEEDS_OWN_BINDING = "kiln_needs_own_binding"
_USES_PYBIND11 = re.compile(r"pybind|PYBIND|\bpy\s*::")
_SPACE = r"(?:\s|//[^\n\\]*\n)*+"
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_LITERAL = rf"-?\d{{1,18}} | -?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?f? | true|false | {_STRING}"
# What follows the function: a docstring, or a parameter's name and its default.
_EXTRA = re.compile(
    rf""", {_SPACE} (?: (?P<docstring>(?:{_STRING}\s*)+)
           | (?:py|pybind11)::arg\( (?P<parameter>{_STRING}) \) \s*
             (?: =\s* (?: (?P<default>{_LITERAL}) | (?P<none>py::none\(\)|std::nullopt) ) \s*)?
         ) (?=[,)]|\Z)""",
    re.VERBOSE,
)
_DEFINITION = re.compile(
    rf"""{_SPACE} m\.def\( \s* (?P<name>{_STRING}) \s*,\s* (?P<function>&?[\w:]+) \s*
         (?P<extras>(?:{_EXTRA.pattern})*) \) \s*;""",
    re.VERBOSE,
)
_MODULE = re.compile(
    rf"""(?<!\\\n) ^[ \t]* PYBIND11_MODULE \s*\(\s* TORCH_EXTENSION_NAME \s*,\s* m \s*\) \s*\{{
         (?P<body>(?:{_DEFINITION.pattern})+) {_SPACE} \}} ;? {_SPACE} \Z""",
    re.VERBOSE | re.MULTILINE,
)
_FIRST_INCLUDES = re.compile(
    r"""(?: \s | //[^\n\\]*+ | (?>/\*.*?\*/) | \#include\ *(?:<[^>\n]*>|"[^"\n]*") )* \n""",
    re.VERBOSE | re.DOTALL,
)
_INCLUDE = re.compile(r'(?m)^([ \t]*#[ \t]*include[ \t]*)"([^"\n]+)"')
# Other ways to find a file, and a raw string, which may only seem to include one.
_UNMOVABLE = re.compile(r'__has_include|#\s*(?:include(?!\s*["<])|embed|line)|\.incbin|R"')
# These cannot change how a type is laid out, or what pybind11 does.
_PLAIN_FLAG = re.compile(
    r"""-(?: O\w* | g.* | w | W(?!p,).* | I.* | isystem.* | -?std=.* | pthread | pipe
           | m(?!abi|long-double|ms-|32$|x32$).*
           | [DU](?!_GLIBCXX|_LIBCPP|PYBIND|Py_|C10_|TORCH_|AT_).+
           | f(?:no-)?(?:openmp|fast-math|unroll|tree-|finite-|math-|inline|omit-|PIC|diagn).*
        ) | /.*
        # nvcc's. The word after -Xcompiler is judged by itself.
        | --?(?:use_fast_math|expt-.*|extended-lambda|lineinfo|arch.*|v|Xcompiler)
        | (?:-Xptxas|--ptxas-options|arch=|sm_).*""",
    re.VERBOSE,
)


class SharedForm(NamedTuple):
    """The source that has the functions, as it is compiled for the shared binding."""

    source: str
    text: str
    # The digest of the caller's file, if the text is a copy of that.
    copied: dict[str, str]


def shared_form(request: Request) -> SharedForm | None:
    """None if the extension needs pybind11 in its own sources."""
    if request.is_standalone or not _has_known_pybind11():
        return None
    form = next(_candidates(request), None)
    flags = request.cuda_flags if form and form.source.endswith(".cu") else request.cxx_flags
    return form if all(map(_PLAIN_FLAG.fullmatch, flags)) else None


def mentions_pybind11(root: Path, form: SharedForm, request: Request) -> bool:
    """Once it is written: a header of the caller's could change how a type is converted."""
    flags = [*(f"-I{folder}" for folder in request.include), *request.cxx_flags]
    text = SourceText(root, form.source, [*flags, *request.cuda_flags])
    return any(map(_USES_PYBIND11.search, text.files.values()))


def _candidates(request: Request) -> Iterator[SharedForm]:
    if request.functions:
        wraps = str(request.wraps_errors).lower()
        calls = [
            f'kiln_bind<0>(kiln_module, "{name}", {name}, {project.literal(docstring)}, {wraps});'
            for name, docstring in request.functions.items()
        ]
        yield SharedForm("main.cpp", request.texts["main.cpp"] + _table(calls), {})
    if request.functions is not None:
        return
    for source, text in request.texts.items():
        if rewritten := _without_module(text):
            yield SharedForm(source, rewritten, {})
    for index, path in enumerate(request.paths):
        source, _ = project.stand_in(index, path)
        content = Path(path).read_bytes()
        rewritten = _without_module(os.fsdecode(content))
        if rewritten and (copy := _as_if_in_place(rewritten, path)):
            yield SharedForm(source, copy, {path: hashlib.sha256(content).hexdigest()})


def _without_module(text: str) -> str | None:
    if not (module := _MODULE.search(text + "\n")):
        return None
    calls = [call for each in _DEFINITION.finditer(module["body"]) for call in _calls_for(each)]
    return text[: module.start()] + _table(calls)


def _calls_for(definition: re.Match[str]) -> list[str]:
    calls, docstring = [], "nullptr"
    for extra in _EXTRA.finditer(definition["extras"]):
        if extra["docstring"]:
            docstring = extra["docstring"]
        else:
            default = "nullptr" if extra["none"] else extra["default"]
            arguments = ", ".join(filter(None, [extra["parameter"], default]))
            calls.append(f"kiln_name_parameter(kiln_module, {arguments});")
    arguments = f"{definition['name']}, {definition['function']}, {docstring}, false"
    return [*calls, f"kiln_bind<{len(calls)}>(kiln_module, {arguments});"]


def _as_if_in_place(text: str, path: str) -> str | None:
    """Have a copy of the file find the same headers, and keep its name in messages."""
    folder = Path(path).parent
    is_each_beside = all((folder / name).is_file() for _, name in _INCLUDE.findall(text))
    if _UNMOVABLE.search(text) or not is_each_beside or "\\" in path or text.startswith("\ufeff"):
        return None
    text = _INCLUDE.sub(lambda found: f'{found[1]}"{folder / found[2]}"', text)
    # Only the includes before any other directive can be precompiled.
    start = first[0] if (first := _FIRST_INCLUDES.match(text)) else ""
    line = start.count("\n") + 1
    return f'{start}#line {line} "{path}"\n{text.removeprefix(start)}'


def _table(calls: list[str]) -> str:
    lines = ["#include <kiln_functions.h>", "void kiln_bind_functions(KilnModule* kiln_module) {"]
    return "\n".join(["", *lines, *calls, "}\n"])


def _has_known_pybind11() -> bool:
    """binding.cpp uses pybind11's inner parts, which another release may change."""
    for folder in find_torch().include_folders:
        with suppress(OSError):
            text = (folder / "pybind11/detail/common.h").read_text()
            return re.findall(r"#define PYBIND11_VERSION_M(?:AJ|IN)OR (\d+)", text) == ["3", "0"]
    return False
