"""The draft's build.toml, from what setup.py asks for. What fits no key becomes a to-do."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_kiln.adopt.setup_py import Extension, Setup
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.backends.cuda.architectures import Arch, merged, parse_arch_list
from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.util import Version
from kernel_kiln.variant.requirements import distribution_of

# The tables of build.toml, by their titles.
Tables = dict[str, dict[str, Any]]

# Torch is implied, and the others serve only the old build.
_NOT_NEEDED = ("torch", "ninja", "packaging", "setuptools", "wheel", "pybind11")
# The names that python-depends accepts, and the table that each belongs in.
_PYTHON_DEPENDS = dict.fromkeys(("einops", "helion", "tvm-ffi"), "general")
_PYTHON_DEPENDS["nvidia-cutlass-dsl"] = "general.cuda"
_WIDTH = 100

# Kiln passes these, or a setting decides them. The C++ standard must be the one that Torch needs.
_SUPPLIED = re.compile(
    r"""(?x) -O3 | -DNDEBUG | --?std=(c|gnu)\+\+(11|14|17) | -fdiagnostics-color.*
      | (-Xcompiler=|--compiler-options=)? '?-fPIC'?
      | --expt-(relaxed-constexpr|extended-lambda) | (--threads|-t|-ccbin|--compiler-bindir)=.*
      | -D(Py_LIMITED_API|TORCH_EXTENSION_NAME|_GLIBCXX_USE_CXX11_ABI|TORCH_TARGET_VERSION)\b.*"""
)
# The link flags that Kiln passes too, or that make no difference to a kernel.
_LINKED = re.compile(r"-l(torch\w*|c10\w*|cudart|m|stdc\+\+|gomp)|-(O.|g|s|fopenmp|l?pthread)")
_ARCHITECTURE = re.compile(r"(-gencode|--generate-code|-arch|--gpu-architecture|-code)=.*")
_RELOCATABLE = re.compile(r"(-rdc|--relocatable-device-code)=true|-dc")
# Left apart, a value could be taken for a flag and dropped, and its option would take the next one.
_WITH_A_VALUE = (
    *("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "-rdc", "-std"),
    *("--threads", "-t", "-ccbin", "--compiler-bindir", "--std", "--relocatable-device-code"),
    *("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xcicc", "-Xcudafe"),
)
# cpp_extension defines these and Kiln does not. Without them, some code becomes ambiguous.
_HALF_MACROS = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")


def source_tables(copy: Path, setups: Mapping[str, Setup], todos: Todos) -> Tables:
    """A section for each extension on each backend, since their flags may differ."""
    tables: Tables = {"torch": {}}
    if stable := {name: str(v) for name, each in setups.items() if (v := stable_abi(each))}:
        tables["torch.stable-abi"] = stable
    for backend, setup in setups.items():
        for number, extension in enumerate(setup.extensions, 1):
            title = f"kernel.{backend}-{number}" if setup.extensions[1:] else f"kernel.{backend}"
            tables[title] = {
                "language": f"cpp-{backend}",
                "depends": ["torch"],
                "src": sorted(set(_sources(copy, extension, todos))),
                **section_keys(setup, extension, todos),
            }
        for other in setup.extensions[1:]:
            merged = f"{other.name} and {setup.extensions[0].name} are now one library"
            todos.in_setup(other.line, f"{merged}; rename any function that both define")
        for name in setup.unsupported:
            todos.in_setup(1, f"Kiln has nothing like {name}; see what it is for", near=name)
    return tables


def _sources(copy: Path, extension: Extension, todos: Todos) -> Iterator[str]:
    for source in extension.sources:
        if is_outside(source):
            problem = "is outside the project; copy it in"
        elif not (copy / source).is_file():
            problem = "is missing; supply it"
        elif not source.endswith(tuple(LANGUAGES)):
            problem = "is not C++ or CUDA; copy it in as a .cpp file"
        else:
            yield source
            continue
        text = f"{source} {problem}, and add it to src in build.toml"
        todos.in_setup(extension.line, text, near=Path(source).name)


def add_python_depends(tables: Tables, requirements: list[str], todos: Todos) -> None:
    known = {distribution_of(name): name for name in _PYTHON_DEPENDS}
    written = (match[0] for each in requirements if (match := re.match(r"\w[\w.-]*", each.strip())))
    for distribution in dict.fromkeys(written):
        plain = distribution.lower().replace("_", "-")
        if name := known.get(plain):
            table = tables.setdefault(_PYTHON_DEPENDS[name], {})
            table.setdefault("python-depends", []).append(name)
        elif plain not in _NOT_NEEDED:
            text = f"a kernel cannot depend on {distribution}; do without it, or tell your users"
            todos.in_setup(1, text, near=distribution)


def toml(tables: Tables) -> bytes:
    lines = []
    for title, table in tables.items():
        lines.append(f"[{title}]")
        for key, value in table.items():
            line = f"{key} = {_literal(value)}"
            if len(line) >= _WIDTH and isinstance(value, list):
                lines += [f"{key} = [", *(f"  {_literal(each)}," for each in value), "]"]
            else:
                lines.append(line)
        lines.append("")
    return "\n".join(lines).encode(errors="replace")


def _literal(value: Any) -> str:
    """JSON's strings, numbers and arrays are TOML's, except for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def section_keys(setup: Setup, extension: Extension, todos: Todos) -> dict[str, list[str]]:
    """The keys that an extension's flags become."""
    has_cuda = any(source.endswith(".cu") for source in extension.sources)
    cxx, nvcc = list(_joined(extension.cxx)), list(_joined(extension.nvcc if has_cuda else []))
    include = []
    for folder in dict.fromkeys(os.path.normpath(f[2:]) for f in cxx + nvcc if f.startswith("-I")):
        if is_outside(folder):
            fix = "copy it in and add it to include, or make it a [header-library]"
            text = f"the include folder {folder} is outside the project; {fix}"
            todos.in_setup(extension.line, text, near=folder)
        else:
            include.append(folder)
    _add_link_todos(extension, nvcc, todos)
    keys = {"include": include, "cxx-flags": _kept(cxx)}
    if has_cuda:
        halves = [f"__CUDA_NO_{name}__" for name in _HALF_MACROS]
        keys["cuda-capabilities"] = _capabilities(setup, nvcc, extension, todos)
        keys["cuda-flags"] = [
            *(f"-D{macro}" for macro in halves if f"-U{macro}" not in nvcc),
            *(flag for flag in _kept(nvcc) if flag[2:] not in halves),
        ]
    return {key: values for key, values in keys.items() if values}


def stable_abi(setup: Setup) -> Version | None:
    """The version that every extension targets, if they all do."""
    pattern = r"-DTORCH_TARGET_VERSION=(0x[0-9a-fA-F]+)"
    found = [re.search(pattern, " ".join(_joined(each.cxx))) for each in setup.extensions]
    if not all(found):
        return None
    highest = max(int(match[1], 16) for match in found if match)
    return Version(highest >> 56, highest >> 48 & 0xFF)


def is_outside(path: str) -> bool:
    return path.split("/")[0] in ("", "..")


def _joined(flags: list[str]) -> Iterator[str]:
    """With each option that matters here as one word, however it was written."""
    words = iter(flags)
    for word in words:
        word = re.sub(r"^-isystem *", "-I", word)
        if word in ("-I", "-D", "-U"):
            word += next(words, "")
        elif word in _WITH_A_VALUE:
            word = f"{word}={next(words, '')}"
        yield re.sub(r"^(-gencode|-arch) +", r"\1=", word)


def _kept(flags: list[str]) -> list[str]:
    """Those that neither Kiln nor another key of the section replaces."""
    replaced = (_SUPPLIED, _ARCHITECTURE, _RELOCATABLE)
    return [f for f in flags if f[:2] != "-I" and not any(p.fullmatch(f) for p in replaced)]


def _capabilities(setup: Setup, nvcc: list[str], extension: Extension, todos: Todos) -> list[str]:
    archs = []
    for flag in filter(_ARCHITECTURE.fullmatch, nvcc):
        codes = flag.rpartition("code=")[2]
        for kind, major, minor, suffix in re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", codes):
            # `-arch=sm_80` keeps the PTX too.
            has_ptx = kind == "compute" or "code=" not in flag
            archs.append(Arch(Version(int(major), int(minor)), suffix, has_ptx))
    if not archs:
        # Torch would reject any list that this parser rejects.
        with suppress(ValueError):
            archs = list(parse_arch_list(setup.arch_list))
    if archs and setup.asked_for_gpu:
        text = (
            "the architectures depend on the local GPU, and so does Kiln's default; "
            "if the code needs certain ones, list them in cuda-capabilities"
        )
        todos.in_setup(extension.line, text, near="get_device_")
        return []
    return list(map(str, merged(archs)))


def _add_link_todos(extension: Extension, nvcc: list[str], todos: Todos) -> None:
    for word in extension.link:
        if not _LINKED.fullmatch(word):
            text = (
                f"build.toml cannot link with {word}; put it in LDFLAGS, or add "
                "target_link_libraries(kiln_library PRIVATE ...) to CMakeLists.txt"
            )
            todos.in_setup(extension.line, text, near=word.removeprefix("-l"))
    if extension.links_device_code or any(map(_RELOCATABLE.fullmatch, nvcc)):
        text = "Kiln links no relocatable device code; move shared device functions into headers"
        todos.in_setup(extension.line, text, near="rdc")
