"""The two public functions. Their parameters, in order and in meaning, are those of Torch's."""

import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

# A script whose one import is changed may still count on `torch.utils.cpp_extension` being there.
# And a caller may assign Kiln's functions to those names afterwards.
from torch.utils.cpp_extension import load as torchs_load
from torch.utils.cpp_extension import load_inline as torchs_load_inline

from kernel_kiln.jit.loaded import get_or_build
from kernel_kiln.jit.request import (
    CUDA_SUFFIXES,
    Request,
    build_variables,
    output_folder,
    read_flags,
)

_Path = str | os.PathLike[str]
_Texts = str | Sequence[str]
_Flags = Sequence[str] | None
_FLAGS = ("cflags", "cuda_cflags", "ldflags")


def load(
    name: str,
    sources: _Path | Sequence[_Path],
    extra_cflags: _Flags = None,
    extra_cuda_cflags: _Flags = None,
    extra_sycl_cflags: _Flags = None,
    extra_ldflags: _Flags = None,
    extra_include_paths: Sequence[_Path] | None = None,
    build_directory: _Path | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> Any:
    """Build an extension from files and load it, as `torch.utils.cpp_extension.load` does.

    Return the module; or the library's path without `is_python_module`; or the program's path
    with `is_standalone`. A failed build raises RuntimeError, with the compiler's text.
    """
    arguments = dict(locals())
    paths = [os.path.abspath(path) for path in _listed(sources)]  # noqa: PTH100
    if _is_left_to_torch(with_sycl or any(path.endswith(".sycl") for path in paths)):
        return torchs_load(**arguments)
    if is_python_module and is_standalone:
        raise ValueError("`is_python_module` and `is_standalone` are mutually exclusive.")
    if not paths:
        raise AssertionError("At least one source is required to build a library")
    has_cuda = any(path.endswith(CUDA_SUFFIXES) for path in paths)
    request = _request(arguments, has_cuda)._replace(paths=paths, is_standalone=is_standalone)
    return get_or_build(request, verbose=verbose)


def load_inline(
    name: str,
    cpp_sources: _Texts,
    cuda_sources: _Texts | None = None,
    sycl_sources: _Texts | None = None,
    functions: _Texts | Mapping[str, str] | None = None,
    extra_cflags: _Flags = None,
    extra_cuda_cflags: _Flags = None,
    extra_sycl_cflags: _Flags = None,
    extra_ldflags: _Flags = None,
    extra_include_paths: Sequence[_Path] | None = None,
    build_directory: _Path | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
) -> Any:
    """Build an extension from strings and load it, as `torch.utils.cpp_extension.load_inline` does.

    Return the module, or the library's path without `is_python_module`. A failed build raises
    RuntimeError, with the compiler's text.
    """
    arguments = dict(locals())
    if _is_left_to_torch(bool(with_sycl or sycl_sources)):
        return torchs_load_inline(**arguments)
    cpp, cuda = _listed(cpp_sources), _listed(cuda_sources or [])
    if not no_implicit_headers:
        cpp.insert(0, "#include <torch/extension.h>")
    texts = {"main.cpp": "\n".join(cpp)}
    if cuda:
        headers = [] if no_implicit_headers else ["torch/types.h", "cuda.h", "cuda_runtime.h"]
        texts["cuda.cu"] = "\n".join([*(f"#include <{header}>" for header in headers), *cuda])
    request = _request(arguments, bool(cuda))._replace(
        texts=texts, functions=_docstrings(functions), wraps_errors=with_pytorch_error_handling
    )
    # cpp_extension writes the sources into that folder, so they find the headers that lie there.
    quoted = re.findall(r'#\s*include\s*"([^"/][^"]*)"', "\n".join(texts.values()))
    if request.folder and any(Path(request.folder, header).is_file() for header in quoted):
        request.include.insert(0, request.folder)
    return get_or_build(request, verbose=verbose)


def _request(arguments: dict[str, Any], has_cuda: bool) -> Request:
    """From the arguments that both functions have."""
    name, with_cuda = arguments["name"], arguments["with_cuda"]
    if not isinstance(name, str) or name in ("", ".", "..") or set(name) & {"/", "\0"}:
        raise ValueError(f"the extension's name is {name!r}; use a name such as 'my_extension'")
    if has_cuda and with_cuda is not None and not with_cuda:
        raise ValueError("there are CUDA sources, and `with_cuda` is false; leave that out")
    folder = output_folder(name, arguments["build_directory"])
    flags = {key: read_flags(_listed(arguments[f"extra_{key}"] or []), folder) for key in _FLAGS}
    include = [os.fspath(path).strip() for path in _listed(arguments["extra_include_paths"] or [])]
    with_cuda = bool(has_cuda or with_cuda)
    if with_cuda and (headers := os.environ.get("CUDA_INC_PATH")):
        include.append(headers)
    if with_cuda and (cudnn := os.environ.get("CUDNN_HOME") or os.environ.get("CUDNN_PATH")):
        include.append(f"{cudnn}/include")
        flags["ldflags"].append(f"-L{Path(cudnn, 'lib64').absolute()}")
    return Request(
        name=name,
        folder=folder,
        cxx_flags=flags["cflags"],
        cuda_flags=flags["cuda_cflags"],
        link_flags=flags["ldflags"],
        include=list(map(os.path.abspath, include)),
        with_cuda=with_cuda,
        is_python_module=bool(arguments["is_python_module"]),
        variables=build_variables(os.environ),
    )


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value)


def _docstrings(functions: _Texts | Mapping[str, str] | None) -> dict[str, str] | None:
    if functions is None:
        return None
    if isinstance(functions, Mapping):
        return {name: str(docstring) for name, docstring in functions.items()}
    if not isinstance(functions, str | list | tuple):
        raise ValueError(f"Expected 'functions' to be a list or dict, but was {type(functions)}")
    return {name: name for name in _listed(functions)}


def _is_left_to_torch(has_sycl: bool) -> bool:
    """So that a script with Kiln's import still runs wherever it did before."""
    if sys.platform == "linux" and not (has_sycl or torch.version.hip):
        return False
    message = "Kiln builds for CPUs and CUDA on Linux, so torch.utils.cpp_extension builds this"
    warnings.warn(message, stacklevel=3)
    return True
