"""The Kiln project that stands for a solution, with the libraries that it needs."""

import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from kernel_kiln.pins.lockfile import OWN_PINS, read_lock
from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.scaffold.pyproject import pyproject_files
from kernel_kiln.toolchain.torch import optional_torch
from kernel_kiln.util import KilnError, storage
from kernel_kiln.verify.model import Solution

# A solution's files have a folder to themselves, so that no name of theirs clashes with Kiln's:
# a subpackage for Python, and for C++ the folder that is always on the include path.
PYTHON_SOURCES, NATIVE_SOURCES = "sources", "csrc"
_NAME = "solution"
_GENERAL = {"name": _NAME, "version": 1, "edition": 6, "license": "NOASSERTION"}
_WRAPPERS = "wrappers"
_WRAPPED_SUFFIXES = (".c", ".c++")
_WRITTEN_FOLDERS = (NATIVE_SOURCES, _WRAPPERS, "torch-ext", "tvm-ffi-ext")
# The tables of build.toml, and the other files.
_Contents = tuple[dict[str, Any], dict[str, bytes]]
# What a solution's `dependencies` may name.
_BINDINGS = ("torch", "tvm_ffi")
# The toolkit has these, or Kiln pins them.
_HEADERS = ("cccl", "cub", "cutlass", "thrust")
# Torch's CUDA library links these.
_LINKED = ("cublas", "cublaslt", "cuda", "cudnn", "cufft", "curand", "cusparse")
_OF_CUDA = sorted(_HEADERS + _LINKED)


def project_files(solution: Solution, device: str) -> dict[str, bytes]:
    sources = {_inside(path): text.encode() for path, text in solution.sources.items()}
    if solution.is_native:
        tables, files = _native(solution, sources, device)
    else:
        tables, files = _python(solution, sources)
    general = _GENERAL | {"backends": [device]}
    files["build.toml"] = tomlkit.dumps({"general": general, **tables}).encode()
    return pyproject_files() | files


def write_project(root: Path, files: Mapping[str, bytes]) -> None:
    """Remove what an earlier run wrote, and leave equal files and the build folders alone."""
    kept = {root / part for name in files for part in (Path(name), *Path(name).parents)}
    for top in (root / folder for folder in _WRITTEN_FOLDERS):
        for path in sorted([top, *top.rglob("*")], reverse=True):
            is_file = path.relative_to(root).as_posix() in files
            if path not in kept or is_file == path.is_dir():
                storage.discard(path)
    for name, content in files.items():
        storage.write_if_changed(root / name, os.fsdecode(content))


def runs_on(solution: Solution, device: str) -> bool:
    needs_cuda = solution.language in ("cuda", "tilelang")
    if solution.is_native:
        needs_cuda |= any(path.endswith(".cu") for path in solution.sources)
        needs_cuda |= any(_library(written) in _OF_CUDA for written in solution.dependencies)
    return device == "cuda" or not needs_cuda


def _header_libraries(solution: Solution) -> list[str]:
    """The names for `depends` in build.toml."""
    unknown = [repr(d) for d in solution.dependencies if _library(d) not in (*_BINDINGS, *_OF_CUDA)]
    if unknown:
        hint = f"put the code among the sources, or depend only on {', '.join(_OF_CUDA)}"
        raise KilnError(f"Kiln cannot supply {', '.join(unknown)}; {hint}", "bad-solution")
    return [_cutlass(d) for d in solution.dependencies if _library(d) == "cutlass"][:1]


def _library(written: str) -> str:
    """Without its version, as in `cuBLAS >= 12` or `CUTLASS_3_8`."""
    return re.split(r"[^a-z_]|_\d", written.strip().lower().replace("-", "_"))[0]


def _cutlass(written: str) -> str:
    """The oldest pinned release that is not older than the one named, or else the newest."""
    names = (name for name in read_lock(OWN_PINS)["headers"] if name.startswith("cutlass_"))
    pinned = sorted(names, key=_version)
    wanted = _version(written)
    return next((name for name in pinned if wanted and _version(name) >= wanted), pinned[-1])


def _version(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", text)[:2]]


def _inside(path: str) -> str:
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts or not pure.parts or "\0" in path:
        raise KilnError(f"the source {path!r} must be a file inside the solution", "bad-solution")
    return str(pure)


def _python(solution: Solution, sources: Mapping[str, bytes]) -> _Contents:
    if not solution.entry_file.endswith(".py"):
        raise KilnError(f"the entry is in {solution.entry_file!r}; name a .py file", "bad-solution")
    for path, content in sources.items():
        if path.endswith(".py"):
            _check_syntax(path, content)
    package = f"torch-ext/{_NAME}"
    files = {f"{package}/{PYTHON_SOURCES}/{path}": content for path, content in sources.items()}
    return {"torch-noarch": {}}, {f"{package}/__init__.py": b"", **files}


def _check_syntax(path: str, content: bytes) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(content, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise KilnError(f"{path}:{error.lineno or 1}: error: {error.msg}", "bad-solution") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise KilnError(f"{path}: error: cannot parse: {error}", "bad-solution") from None


def _native(solution: Solution, sources: Mapping[str, bytes], device: str) -> _Contents:
    files = {f"{NATIVE_SOURCES}/{path}": content for path, content in sources.items()}
    for path in sources:
        if path.endswith(_WRAPPED_SUFFIXES):
            include = f'#include "{"../" * (path.count("/") + 1)}{NATIVE_SOURCES}/{path}"\n'
            files[f"{_WRAPPERS}/{path}.cpp"] = include.encode()
    compiled = sorted(path for path in files if Path(path).suffix in LANGUAGES)
    if not compiled:
        suffixes = ", ".join([*LANGUAGES, *_WRAPPED_SUFFIXES])
        raise KilnError(f"no source can be compiled; use a suffix of {suffixes}", "bad-solution")
    # Solutions are written for builders that leave `assert` on.
    flags = {"cxx-flags": ["-UNDEBUG"]}
    if device == "cuda":
        flags["cuda-flags"] = ["-UNDEBUG"]
    section = {"language": f"cpp-{device}", "depends": _header_libraries(solution), "src": compiled}
    files[f"{solution.binding}-ext/{_NAME}/__init__.py"] = b"from ._ops import ops\n"
    if solution.binding == "tvm-ffi" and device == "cuda":
        files["CMakeLists.txt"] = pyproject_files()["CMakeLists.txt"] + _cuda_libraries()
    return {solution.binding: {"src": []}, "kernel": {_NAME: section | flags}}, files


def _cuda_libraries() -> bytes:
    """Reach cuBLAS and the like as a Torch kernel does, so that the process has one copy."""
    torch = optional_torch()
    if not (torch and torch.cuda):
        return b""
    libraries = f"-Wl,--no-as-needed [=====[{torch.lib / 'libtorch_cuda.so'}]=====]"
    return os.fsencode(f"target_link_libraries(kiln_library PRIVATE {libraries})\n")
