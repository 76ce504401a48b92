"""Write a request as a Kiln project.

Its files have the same names for every request, so the next one finds CMake's work done.
"""

import json
import os
import re
from collections.abc import Mapping
from itertools import starmap
from pathlib import Path

from kernel_kiln.jit.request import CUDA_SUFFIXES, GENERATED_MODULE, Request
from kernel_kiln.util import KilnError, resources, storage

INCLUDE = resources.PACKAGE / "jit/include"
BINDING = "binding.cpp"
_SOURCE_SUFFIXES = (".cpp", ".cu", ".S")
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


def write(root: Path, request: Request, for_shared_binding: Mapping[str, str]) -> None:
    """`for_shared_binding` has a source's other text, if binding.cpp is to make the module."""
    sources = {**request.texts, **dict(starmap(stand_in, enumerate(request.paths)))}
    if request.functions is not None:
        sources["main.cpp"] += "\n" + _pybind11_module(request.functions, request.wraps_errors)
    sources |= for_shared_binding
    backend = "cuda" if request.with_cuda else "cpu"
    own = {"src": list(sources), "cxx-flags": request.cxx_flags, "link-flags": request.link_flags}
    own["c-flags"] = [flag for flag in request.cxx_flags if flag.startswith(("-D", "-I", "-m"))]
    if request.with_cuda:
        own["cuda-flags"] = request.cuda_flags
    manifest = _MANIFEST.format(backend=backend) + _section("sources", backend, own)
    if for_shared_binding:
        sources[BINDING] = (INCLUDE.parent / BINDING).read_text()
        manifest += _section("binding", backend, {"src": [BINDING], "cxx-flags": ["-O1"]})
    lists = (resources.TEMPLATES / "pyproject/CMakeLists.txt").read_text()
    for path_left in root.iterdir():
        if path_left.suffix in _SOURCE_SUFFIXES and path_left.name not in sources:
            path_left.unlink()
    for name, text in (sources | {"build.toml": manifest, "CMakeLists.txt": lists}).items():
        storage.write_if_changed(root / name, text)


def stand_in(index: int, path: str) -> tuple[str, str]:
    """The name and text of a source that includes the caller's, wherever that lies."""
    if not os.path.isfile(path):  # noqa: PTH113 - pathlib raises on a long name
        raise KilnError(f"there is no file {path!r}; fix or remove it", "missing-source")
    if unfit := re.search(r'["\n]', path):
        problem = f"a compiler cannot include {path!r}, which has {unfit[0]!r}; rename it"
        raise KilnError(problem, "special-character")
    if path.endswith(".s"):
        return f"source{index}.S", f'.include "{path}"\n'
    # As in cpp_extension, the C++ compiler takes .c files too.
    suffix = ".cu" if path.endswith(CUDA_SUFFIXES) else ".S" if path.endswith(".S") else ".cpp"
    return f"source{index}{suffix}", f'#include "{path}"\n'


def _section(name: str, backend: str, lists: Mapping[str, list[str]]) -> str:
    lines = ["", f"[kernel.{name}]", f'language = "cpp-{backend}"', 'depends = ["torch"]']
    lines += [f"{key} = {json.dumps(items, ensure_ascii=False)}" for key, items in lists.items()]
    return "\n".join(lines) + "\n"


def _pybind11_module(functions: Mapping[str, str], wraps_errors: bool) -> str:
    lines = [f"PYBIND11_MODULE({GENERATED_MODULE}, m) {{"]
    for name, docstring in functions.items():
        function = f"torch::wrap_pybind_function({name})" if wraps_errors else name
        lines.append(f'm.def("{name}", {function}, {literal(docstring)});')
    return "\n".join([*lines, "}\n"])


def literal(docstring: str) -> str:
    """cpp_extension pastes it between quotes, so callers write C++'s escapes. Those are kept."""
    escaped = re.sub(r'(\\.)|["\n\\]', lambda f: f[1] or json.dumps(f[0])[1:-1], docstring)
    return f'"{escaped}"'
