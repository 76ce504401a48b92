"""What the caller's process and the worker tell each other. Both go as JSON."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.compile.lookups import Lookups
from kernel_kiln.util import KilnError, process

CUDA_SUFFIXES = (".cu", ".cuh")
# What the sources call the module when Kiln writes it, so that a new name compiles nothing.
GENERATED_MODULE = "kiln_module"
# cpp_extension reads none of these, and an extension is never a release.
_IGNORED = (
    *("CFLAGS", "CUDAFLAGS", "CXXFLAGS", "LDFLAGS", "DEBUG", "NVCC_THREADS"),
    *("CMAKE_ARGS", "CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE"),
    *("KILN_BACKEND", "KILN_CACHE", "KILN_LINEINFO", "KILN_RELEASE", "KILN_SANITIZE"),
)
_PATH_FLAGS = ("-I", "-L", "-isystem", "-include")
_COMPILER_CACHES = ("ccache", "sccache")
_NINJA_VARIABLE = re.compile(r"\$(?: (?P<escaped>[$ :]) | \{[\w.-]+\} | [\w-]+ )", re.VERBOSE)


class Request(NamedTuple):
    """One call of `load` or `load_inline`. Its paths are absolute."""

    name: str
    # Where the caller wants the result. None leaves it in Kiln's cache.
    folder: str | None
    cxx_flags: list[str]
    cuda_flags: list[str]
    link_flags: list[str]
    include: list[str]
    with_cuda: bool
    is_python_module: bool
    variables: dict[str, str]
    is_standalone: bool = False
    # The sources of `load`; and those of `load_inline`, by their files' names.
    paths: Sequence[str] = ()
    texts: Mapping[str, str] = {}
    # The docstring of each function to bind. None if the sources define the module.
    functions: Mapping[str, str] | None = None
    wraps_errors: bool = True


class Built(NamedTuple):
    """The worker's answer."""

    # No later build changes this file.
    path: str
    # The caller's own files that went into it, and the headers that were looked for beside them.
    inputs: dict[str, str]
    lookups: list[Lookups]


def output_folder(name: str, build_directory: str | os.PathLike[str] | None) -> str | None:
    root = os.environ.get("TORCH_EXTENSIONS_DIR")
    folder = build_directory or (root and Path(root, name))
    return os.path.abspath(folder) if folder else None  # noqa: PTH100


def read_flags(flags: Sequence[str], folder: str | None) -> list[str]:
    """cpp_extension compiles in the build directory, so relative paths start there."""
    read: list[str] = []
    for word in _words(flags):
        flag = read.pop() + word if read[-1:] in (["-I"], ["-L"]) else word
        prefix = next((start for start in _PATH_FLAGS if flag.startswith(start)), "")
        path = flag.removeprefix(prefix)
        is_relative = path and not path.startswith(("-", "/"))
        if folder and is_relative and os.path.exists(f"{folder}/{path}"):  # noqa: PTH110
            flag = prefix + os.path.normpath(f"{folder}/{path}")
        read.append(flag)
    return read


def _words(flags: Sequence[str]) -> list[str]:
    """cpp_extension joins its flags into a line of Ninja's, which a shell then reads."""
    line = " ".join(str(flag).strip() for flag in flags)
    line = _NINJA_VARIABLE.sub(lambda found: found["escaped"] or "", line)
    try:
        if re.search(r"[$`*?]|(^|\s)~", line):
            printed = process.capture(["/bin/sh", "-c", f"printf '%s\\0' {line}"])
            return list(filter(None, printed.split("\0")))
        return list(filter(None, shlex.split(line)))
    except (KilnError, ValueError) as error:
        raise RuntimeError(f"a shell cannot read the flags `{line}`: {error}") from None


def build_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Kiln's settings, from the variables as cpp_extension understands them."""
    from kernel_kiln.settings import VARIABLES

    names = [name for name in (*VARIABLES, "PYTORCH_NVCC") if name not in _IGNORED]
    variables = {name: environment[name] for name in names if environment.get(name, "").strip()}
    for theirs, ours in (("CXX", "CXX"), ("CC", "CUDAHOSTCXX"), ("PYTORCH_NVCC", "CUDACXX")):
        if theirs in variables:
            variables[ours] = _without_cache(variables.pop(theirs))
    if not variables.get("MAX_JOBS", "").isdigit() or not int(variables["MAX_JOBS"]):
        variables.pop("MAX_JOBS", None)
    return {"TORCH_CUDA_ARCH_LIST": "native"} | variables


def _without_cache(compiler: str) -> str:
    first, _, rest = compiler.strip().partition(" ")
    return rest.strip() if rest and Path(first).name in _COMPILER_CACHES else compiler
