"""Write a request as a Kiln project.

Its files have the same names for every request, so the next one finds CMake's work done.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kernel_kiln.jit.request import CUDA_SUFFIXES, GENERATED_MODULE, Request
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util import KilnError, resources, storage

INCLUDE = resources.PACKAGE / "jit/include"
BINDING = "binding.cpp"
_SOURCE_SUFFIXES = (".cpp", ".cu", ".S")
_USES_PYBIND11 = re.compile(r"pybind|PYBIND|\bpy\s*::")
# These cannot change how a type is laid out, or what pybind11 does.
_PLAIN_FLAG = re.compile(
    r"""-(?: O\w* | g.* | w | W(?!p,).* | I.* | isystem.* | std=.* | pthread | pipe
           | m(?!abi|long-double|ms-|32$|x32$).*
           | [DU](?!_GLIBCXX|_LIBCPP|PYBIND|Py_|C10_|TORCH_|AT_).+
           | f(?:no-)?(?:openmp|fast-math|unroll|tree-|finite-|math-|inline|omit-|PIC|diagn).*
        ) | /.*""",
    re.VERBOSE,
)
_MANIFEST = """\
[general]
name = "extension"
version = 1
edition = 6
license = "other"
backends = ["{backend}"]

[torch]
src = []
"""


def may_share_binding(request: Request) -> bool:
    """Whether to try binding the functions with the one object that serves every extension."""
    text = request.texts.get("main.cpp", "")
    return (
        bool(request.functions)
        and text.startswith("#include <torch/extension.h>")
        and not _USES_PYBIND11.search(text)
        and all(map(_PLAIN_FLAG.fullmatch, request.cxx_flags))
        and _has_known_pybind11()
    )


def _has_known_pybind11() -> bool:
    """binding.cpp uses pybind11's inner parts, which another release may change."""
    for folder in find_torch().include_folders:
        with suppress(OSError):
            text = (folder / "pybind11/detail/common.h").read_text()
            return re.findall(r"#define PYBIND11_VERSION_M(?:AJ|IN)OR (\d+)", text) == ["3", "0"]
    return False


def write(root: Path, request: Request, *, shares_binding: bool) -> None:
    sources = dict(request.texts)
    for index, path in enumerate(request.paths):
        suffix, text = _stand_in(path)
        sources[f"source{index}{suffix}"] = text
    if request.functions is not None:
        module = _function_table if shares_binding else _pybind11_module
        sources["main.cpp"] += "\n" + module(request.functions, request.wraps_errors)
    backend = "cuda" if request.with_cuda else "cpu"
    own = {"src": list(sources), "cxx-flags": request.cxx_flags, "link-flags": request.link_flags}
    own["c-flags"] = [flag for flag in request.cxx_flags if flag.startswith(("-D", "-I", "-m"))]
    if request.with_cuda:
        own["cuda-flags"] = request.cuda_flags
    manifest = _MANIFEST.format(backend=backend) + _section("sources", backend, own)
    if shares_binding:
        sources[BINDING] = (INCLUDE.parent / BINDING).read_text()
        manifest += _section("binding", backend, {"src": [BINDING], "cxx-flags": ["-O1"]})
    lists = (resources.TEMPLATES / "pyproject/CMakeLists.txt").read_text()
    for path_left in root.iterdir():
        if path_left.suffix in _SOURCE_SUFFIXES and path_left.name not in sources:
            path_left.unlink()
    for name, text in (sources | {"build.toml": manifest, "CMakeLists.txt": lists}).items():
        storage.write_if_changed(root / name, text)


def _stand_in(path: str) -> tuple[str, str]:
    """The suffix and text of a source that includes the caller's, wherever that lies."""
    if not os.path.isfile(path):  # noqa: PTH113 - pathlib raises on a long name
        raise KilnError(f"there is no file {path!r}; fix or remove it", "missing-source")
    if unfit := re.search(r'["\n]', path):
        problem = f"a compiler cannot include {path!r}, which has {unfit[0]!r}; rename it"
        raise KilnError(problem, "special-character")
    if path.endswith(".s"):
        return ".S", f'.include "{path}"\n'
    # As in cpp_extension, the C++ compiler takes .c files too.
    suffix = ".cu" if path.endswith(CUDA_SUFFIXES) else ".S" if path.endswith(".S") else ".cpp"
    return suffix, f'#include "{path}"\n'


def _section(name: str, backend: str, lists: Mapping[str, list[str]]) -> str:
    lines = ["", f"[kernel.{name}]", f'language = "cpp-{backend}"', 'depends = ["torch"]']
    lines += [f"{key} = {json.dumps(items, ensure_ascii=False)}" for key, items in lists.items()]
    return "\n".join(lines) + "\n"


def _pybind11_module(functions: Mapping[str, str], wraps_errors: bool) -> str:
    lines = [f"PYBIND11_MODULE({GENERATED_MODULE}, m) {{"]
    for name, docstring in functions.items():
        function = f"torch::wrap_pybind_function({name})" if wraps_errors else name
        lines.append(f'm.def("{name}", {function}, {_literal(docstring)});')
    return "\n".join([*lines, "}\n"])


def _function_table(functions: Mapping[str, str], wraps_errors: bool) -> str:
    lines = ["#include <kiln_functions.h>", "void kiln_bind_functions(KilnModule* kiln_module) {"]
    for name, docstring in functions.items():
        arguments = f'"{name}", {name}, {_literal(docstring)}, {str(wraps_errors).lower()}'
        lines.append(f"kiln_bind(kiln_module, {arguments});")
    return "\n".join([*lines, "}\n"])


def _literal(docstring: str) -> str:
    """cpp_extension pastes it between quotes, so callers write C++'s escapes. Those are kept."""
    escaped = re.sub(r'(\\.)|["\n\\]', lambda f: f[1] or json.dumps(f[0])[1:-1], docstring)
    return f'"{escaped}"'
