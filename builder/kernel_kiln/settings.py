"""How to build: each setting is an environment variable, and a flag of `build_kernel`."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.project.model import BACKENDS
from kernel_kiln.util import KilnError
from kernel_kiln.util.capacity import usable_cores
from kernel_kiln.util.focus import Wanted


class Option(NamedTuple):
    variable: str
    flag: str
    help: str
    is_switch: bool = False


OPTIONS = (
    Option("KILN_BACKEND", "backend", "the one backend to build (default: the installed Torch's)"),
    Option("DEBUG", "debug", "`-g`, and `-G` for nvcc, without optimisation", is_switch=True),
    Option("KILN_LINEINFO", "lineinfo", "optimised, with `-g1` and `-lineinfo`", is_switch=True),
    Option("KILN_SANITIZE", "sanitize", "sanitizers for host code, such as address or undefined"),
    Option("KILN_RELEASE", "release", "every GPU architecture, and the audits", is_switch=True),
    Option("KILN_NO_AUDIT", "no-audit", "leave the audits to `kiln check-abi`", is_switch=True),
    Option("KILN_STRICT", "strict", "fail if an op is declared and not written", is_switch=True),
    Option("KILN_FORCE", "force", "replace files that Kiln did not make", is_switch=True),
    Option("MAX_JOBS", "max-jobs", "cores to use (default: all that memory allows)"),
    Option("NVCC_THREADS", "nvcc-threads", "threads for each nvcc; jobs are divided by it"),
    Option("KILN_CACHE", "cache", "compiler cache: auto (the default), ccache, sccache or none"),
    Option("CMAKE_ARGS", "cmake-args", "more arguments for CMake, quoted as in a shell"),
    Option("CUDA_HOME", "cuda-home", "the CUDA toolkit whose `bin/nvcc` is used"),
    Option("CXX", "cxx", "the C++ compiler; nvcc's too, unless `CUDAHOSTCXX` is set"),
    Option(
        "TORCH_CUDA_ARCH_LIST",
        "cuda-arch-list",
        'GPUs to build for, such as "8.0 9.0a 12.0+PTX" (default: the local ones)',
    ),
    Option("KILN_MAX_MEMORY", "max-memory", "memory that the jobs must fit, such as 8G, or auto"),
    Option(
        "KILN_CACHE_SIZE",
        "cache-size",
        "limit on the precompiled headers and compiled code that Kiln keeps (default: 2G)",
    ),
    Option("KILN_NO_TRIM", "no-trim", "use Torch's whole headers", is_switch=True),
    Option("KILN_NO_PCH", "no-pch", "make no precompiled headers", is_switch=True),
    Option(
        "KILN_NO_BACKGROUND",
        "no-background",
        "leave no process to prepare for the next edit",
        is_switch=True,
    ),
    Option("KILN_NO_SPLIT", "no-split", "let nvcc run its own steps", is_switch=True),
    Option(
        "KILN_SHARDS",
        "shards",
        "share a slow file's kernels among cores: auto (the default), off, or a number of shards",
    ),
    Option("KILN_EXPLAIN", "explain", "say why each file was compiled, and how", is_switch=True),
    Option("KILN_TRACE", "trace", "write the compiles to this file, for Perfetto"),
    Option("KILN_SHOW_COMMANDS", "show-commands", "print each compiler command", is_switch=True),
)
REPORTING_VARIABLES = ("KILN_EXPLAIN", "KILN_TRACE", "KILN_SHOW_COMMANDS")
# A build folder keeps its settings for `local_install`, but not these.
ONE_BUILD_VARIABLES = (*REPORTING_VARIABLES, "KILN_FORCE", "CCACHE_DISABLE")
_RESOURCE_VARIABLES = ("MAX_JOBS", "KILN_MAX_MEMORY", "KILN_CACHE", "KILN_NO_BACKGROUND")
# These do not affect the result, so `local_install` lets the environment override them.
NEUTRAL_VARIABLES = (*ONE_BUILD_VARIABLES, *_RESOURCE_VARIABLES, "KILN_STRICT")
# CMake reads these when it first configures a folder.
CMAKE_VARIABLES = (
    "CXXFLAGS",
    "CUDAFLAGS",
    "LDFLAGS",
    "CC",
    "CFLAGS",
    "CMAKE_PREFIX_PATH",
    "CMAKE_TOOLCHAIN_FILE",
)
# The compilers read these themselves, so they affect an object without being on its command line.
COMPILER_VARIABLES = (
    "CCC_OVERRIDE_OPTIONS",
    "COMPILER_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CUDAFE_FLAGS",
    "C_INCLUDE_PATH",
    "GCC_EXEC_PREFIX",
    "INCLUDES",
    "LD_RUN_PATH",
    "LIBRARY_PATH",
    "NIX_CFLAGS_COMPILE",
    "NIX_LDFLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "PTXAS_FLAGS",
)
# Any of these may add flags to a compile.
FLAG_VARIABLES = ("CXXFLAGS", "CUDAFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "CMAKE_ARGS")
_SEARCH_VARIABLES = ("PATH", "CUDA_PATH", "CUDACXX", "CUDAHOSTCXX")
VARIABLES = (
    *(option.variable for option in OPTIONS),
    *CMAKE_VARIABLES,
    *COMPILER_VARIABLES,
    *_SEARCH_VARIABLES,
    "CCACHE_DISABLE",
)
_CMAKE_COMPILERS = {
    "CMAKE_CXX_COMPILER": "CXX",
    "CMAKE_CUDA_COMPILER": "CUDACXX",
    "CMAKE_CUDA_HOST_COMPILER": "CUDAHOSTCXX",
}
_CMAKE_REFUSED = {
    "CMAKE_CUDA_ARCHITECTURES": "TORCH_CUDA_ARCH_LIST",
    "CMAKE_CXX_COMPILER_LAUNCHER": "KILN_CACHE",
    "CMAKE_CUDA_COMPILER_LAUNCHER": "KILN_CACHE",
}
_PROFILE_VARIABLES = {"DEBUG", "KILN_LINEINFO"}
_CMAKE_BUILD_TYPES = {"release": ("0", "0"), "debug": ("1", "0"), "relwithdebinfo": ("0", "1")}


@dataclass(frozen=True)
class Settings:
    """How to build. A backend reads its own settings from `variables`."""

    # What the settings were read from. A CMake folder keeps it for `local_install`.
    variables: Mapping[str, str]
    backend: str | None
    profile: str
    sanitizers: tuple[str, ...]
    release: bool
    audit: bool
    strict: bool
    force: bool
    max_jobs: int
    nvcc_threads: int
    cache: str
    cmake_args: tuple[str, ...]
    max_memory: int | None
    fits_free_memory: bool
    cache_size: int
    trim: bool
    precompile: bool
    background: bool
    split_nvcc: bool
    # None lets each compile decide, and 1 is off.
    shards: int | None
    explain: bool
    trace: Path | None
    show_commands: bool
    # Only `--focus` sets this. It is no variable, so that it can reach no other build.
    focus: Wanted | None = None
    # Only a watch sets this, since it ends the processes that the build leaves waiting.
    head_starts: bool = False

    @property
    def build_folder(self) -> str:
        name = "_cmake_build_focus" if self.focus else "_cmake_build"
        name = name if self.profile == "optimised" else f"{name}_{self.profile}"
        return f"{name}_sanitize" if self.sanitizers else name

    @property
    def sanitizer_flags(self) -> list[str]:
        flags = [f"-fsanitize={name}" for name in self.sanitizers]
        return [*flags, "-fno-omit-frame-pointer"] if flags else []

    def flags_in(self, variable: str) -> list[str]:
        """Empty if they are badly quoted, which the compile itself will report."""
        try:
            return shlex.split(self.variables.get(variable, ""))
        except ValueError:
            return []


def read_settings(
    environment: Mapping[str, str], flags: Mapping[str, str] | None = None
) -> Settings:
    """`flags` are the settings on the command line, by their variables' names."""
    environment = {**environment, **(flags or {})}
    variables = {name: environment[name] for name in VARIABLES if environment.get(name, "").strip()}
    cmake_args = _cmake_args(variables)
    variables = _with_cmake_definitions(variables, _definitions(cmake_args), flags or {})
    cmake_args = _without_translated(cmake_args)
    # The build runs in other folders than the one that a relative path was typed in.
    for name in ("CUDA_HOME", "CUDA_PATH", *_CMAKE_COMPILERS.values()):
        if name in variables and ("/" in variables[name] or name.startswith("CUDA_")):
            variables[name] = str(Path(os.path.expanduser(variables[name])).absolute())  # noqa: PTH111
    # A folder's saved settings are read again without the flags, so what those override must go.
    if "CMAKE_ARGS" in variables:
        variables["CMAKE_ARGS"] = shlex.join(cmake_args)
    debug, lineinfo = _switch(variables, "DEBUG"), _switch(variables, "KILN_LINEINFO")
    release = _switch(variables, "KILN_RELEASE")
    if debug and (lineinfo or release):
        other = "KILN_LINEINFO" if lineinfo else "KILN_RELEASE"
        problem = f"{label('DEBUG')} and {label(other)} exclude each other; choose one"
        raise KilnError(problem, "bad-setting")
    sanitizers = _sanitizers(variables)
    if sanitizers and release:
        problem = f"{label('KILN_SANITIZE')} and {label('KILN_RELEASE')} exclude each other"
        raise KilnError(f"{problem}; choose one", "bad-setting")
    wants_auto = variables.get("KILN_MAX_MEMORY", "").strip().lower() == "auto"
    return Settings(
        variables=variables,
        backend=_choice(variables, "KILN_BACKEND", BACKENDS),
        # A sanitizer's report names lines.
        profile="debug" if debug else "lineinfo" if lineinfo or sanitizers else "optimised",
        sanitizers=sanitizers,
        release=release,
        audit=not _switch(variables, "KILN_NO_AUDIT") and release,
        strict=_switch(variables, "KILN_STRICT"),
        force=_switch(variables, "KILN_FORCE"),
        max_jobs=_count(variables, "MAX_JOBS") or usable_cores(),
        nvcc_threads=_count(variables, "NVCC_THREADS") or 1,
        cache=_cache(variables),
        cmake_args=cmake_args,
        max_memory=None if wants_auto else _size(variables, "KILN_MAX_MEMORY"),
        # Whoever sets the number of jobs has taken charge of memory.
        fits_free_memory=wants_auto or "MAX_JOBS" not in variables,
        cache_size=_size(variables, "KILN_CACHE_SIZE") or 2 << 30,
        trim=not _switch(variables, "KILN_NO_TRIM"),
        precompile=not _switch(variables, "KILN_NO_PCH"),
        background=not (_switch(variables, "KILN_NO_BACKGROUND") or release),
        split_nvcc=not _switch(variables, "KILN_NO_SPLIT"),
        shards=_shards(variables),
        explain=_switch(variables, "KILN_EXPLAIN"),
        trace=Path(variables["KILN_TRACE"]).absolute() if "KILN_TRACE" in variables else None,
        show_commands=_switch(variables, "KILN_SHOW_COMMANDS"),
    )


def _with_cmake_definitions(
    variables: dict[str, str], definitions: Mapping[str, str], flags: Mapping[str, str]
) -> dict[str, str]:
    """The user's profile wins, since activating conda's compilers puts one in CMAKE_ARGS."""
    from_cmake = variables_from_cmake(definitions)
    if any(_switch(variables, name) for name in ("DEBUG", "KILN_LINEINFO", "KILN_RELEASE")):
        from_cmake = {name: from_cmake[name] for name in from_cmake.keys() - _PROFILE_VARIABLES}
    return variables | {name: value for name, value in from_cmake.items() if name not in flags}


def _without_translated(cmake_args: tuple[str, ...]) -> tuple[str, ...]:
    """Kiln passes those on as settings, so CMake must not get one that a flag overrode."""
    translated = re.compile(rf"-D(CMAKE_BUILD_TYPE|{'|'.join(_CMAKE_COMPILERS)})(:\w+)?=")
    kept: list[str] = []
    for word in cmake_args:
        if kept[-1:] == ["-D"] and translated.match(f"-D{word}"):
            kept.pop()
        elif not translated.match(word):
            kept.append(word)
    return tuple(kept)


def variables_from_cmake(definitions: Mapping[str, str]) -> dict[str, str]:
    """Translate the CMake variables that mean the same as a setting."""
    given = {name: value for name, value in definitions.items() if value}
    for name, setting in _CMAKE_REFUSED.items():
        if name in given:
            problem = f"Kiln sets {name} itself; use {label(setting)} in its place"
            raise KilnError(problem, "bad-setting")
    variables = {ours: given[name] for name, ours in _CMAKE_COMPILERS.items() if name in given}
    if build_type := given.get("CMAKE_BUILD_TYPE"):
        if build_type.lower() not in _CMAKE_BUILD_TYPES:
            raise _bad(given, "CMAKE_BUILD_TYPE", "use Release, Debug or RelWithDebInfo")
        variables["DEBUG"], variables["KILN_LINEINFO"] = _CMAKE_BUILD_TYPES[build_type.lower()]
    return variables


def label(variable: str) -> str:
    flags = [option.flag for option in OPTIONS if option.variable == variable]
    return f"{variable} (--{flags[0]})" if flags else variable


def _bad(variables: Mapping[str, str], name: str, fix: str) -> KilnError:
    return KilnError(f"{label(name)} is {variables[name]!r}; {fix}", "bad-setting")


def _switch(variables: Mapping[str, str], name: str) -> bool:
    value = variables.get(name, "0").strip().lower()
    if value not in ("1", "true", "on", "yes", "0", "false", "off", "no"):
        raise _bad(variables, name, "use 1 or 0")
    return value in ("1", "true", "on", "yes")


def _count(variables: Mapping[str, str], name: str) -> int | None:
    if name not in variables:
        return None
    if not re.fullmatch(r"0*[1-9][0-9]{0,5}", variables[name].strip()):
        raise _bad(variables, name, "use a whole number, 1 or more")
    return int(variables[name])


def _size(variables: Mapping[str, str], name: str) -> int | None:
    if name not in variables:
        return None
    text = variables[name].strip().upper()
    size = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MG])(?:I?B)?", text)
    if not size or not float(size[1]):
        raise _bad(variables, name, "use a size such as 500M or 8G")
    return int(float(size[1]) * (1 << 20 if size[2] == "M" else 1 << 30))


def _choice(variables: Mapping[str, str], name: str, choices: tuple[str, ...]) -> str | None:
    value = variables.get(name, "").strip().lower()
    if value and value not in choices:
        raise _bad(variables, name, f"use one of: {', '.join(choices)}")
    return value or None


def _cache(variables: Mapping[str, str]) -> str:
    if variables.get("KILN_CACHE", "").strip().lower() in ("off", "0"):
        return "none"
    return _choice(variables, "KILN_CACHE", ("auto", "ccache", "sccache", "none")) or "auto"


def _sanitizers(variables: Mapping[str, str]) -> tuple[str, ...]:
    names = tuple(variables.get("KILN_SANITIZE", "").lower().replace(",", " ").split())
    if not {*names} <= {"address", "undefined"}:
        raise _bad(variables, "KILN_SANITIZE", "use address, undefined, or both with a comma")
    return names


def _shards(variables: Mapping[str, str]) -> int | None:
    value = variables.get("KILN_SHARDS", "auto").strip().lower()
    if not re.fullmatch(r"auto|off|[0-9]{1,3}", value):
        raise _bad(variables, "KILN_SHARDS", "use auto, off, or a whole number below 1000")
    return None if value == "auto" else 1 if value == "off" else max(1, int(value))


def _cmake_args(variables: Mapping[str, str]) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(variables.get("CMAKE_ARGS", "")))
    except ValueError as error:
        raise _bad(variables, "CMAKE_ARGS", f"quote it as in a shell ({error})") from None
    for before, word in zip(("", *words), words, strict=False):
        if word.startswith(("-G", "-S", "-B")):
            raise _bad(variables, "CMAKE_ARGS", f"remove {word[:2]}, or run cmake yourself")
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            raise _bad(variables, "CMAKE_ARGS", f"{word!r} is no option; quote a value with spaces")
    return words


def _definitions(cmake_args: tuple[str, ...]) -> dict[str, str]:
    definitions = {}
    for before, word in zip(("", *cmake_args), cmake_args, strict=False):
        joined = before + word if before == "-D" else word
        if match := re.fullmatch(r"-D(\w+)(?::\w+)?=(.*)", joined):
            definitions[match[1]] = match[2]
    return definitions
