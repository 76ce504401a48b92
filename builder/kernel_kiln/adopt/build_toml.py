"""The draft's build.toml, from what setup.py asks for. What fits no key becomes a to-do."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_kiln.adopt.extensions import C_SUFFIXES, merged_extensions
from kernel_kiln.adopt.linking import linking_of
from kernel_kiln.adopt.setup_py import Extension, Setup, is_outside, joined_flags
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.backends.cuda.architectures import Arch, merged, parse_arch_list
from kernel_kiln.util import Version
from kernel_kiln.variant.requirements import distribution_of

# The tables of build.toml, by their titles.
Tables = dict[str, dict[str, Any]]

# Torch and its own dependencies are implied, and the others serve only the old build.
_NOT_NEEDED = (
    *("torch", "filelock", "fsspec", "jinja2", "networkx", "sympy", "triton", "typing-extensions"),
    *("cmake", "ninja", "packaging", "pybind11", "setuptools", "wheel"),
)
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
_ONLY_CXX = re.compile(r"-std=.*\+\+.*|-f(permissive|(no-)?rtti|visibility-inlines-hidden)")
_SEARCHED_ANYWAY = re.compile(r"/usr(/local)?/include|/usr/local/cuda[^/]*/include")
_ARCHITECTURE = re.compile(r"(-gencode|--generate-code|-arch|--gpu-architecture|-code)=.*")
_RELOCATABLE = re.compile(r"(-rdc|--relocatable-device-code)=true|-dc")
# cpp_extension defines these and Kiln does not. Without them, some code becomes ambiguous.
_HALF_MACROS = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")


def source_tables(
    copy: Path, setups: Mapping[str, Setup], todos: Todos
) -> tuple[Tables, list[str]]:
    """Return the tables, and the prebuilt files that they name.

    The extensions of a backend share a section if their flags are the same.
    """
    tables: Tables = {"torch": {}}
    prebuilt = []
    if stable := {name: str(v) for name, each in setups.items() if (v := stable_abi(each))}:
        tables["torch.stable-abi"] = stable
    for backend, setup in setups.items():
        sections = []
        for extension in merged_extensions(setup, todos):
            linking = linking_of(copy, extension, todos)
            prebuilt += linking.files
            section = {"language": f"cpp-{backend}", "depends": ["torch"], "src": extension.sources}
            keys = section_keys(setup, extension, todos) | linking.keys
            keys["include"] = _usable_folders(copy, extension, todos)
            sections.append(section | {key: values for key, values in keys.items() if values})
        for number, section in enumerate(sections, 1):
            tables[f"kernel.{backend}-{number}" if sections[1:] else f"kernel.{backend}"] = section
        for name in setup.unsupported:
            todos.in_setup(1, f"Kiln has nothing like {name}; see what it is for", near=name)
    return tables, prebuilt


def _usable_folders(copy: Path, extension: Extension, todos: Todos) -> list[str]:
    listing = copy / ".gitmodules"
    submodules = re.findall(r"path\s*=\s*(.*\S)", listing.read_text()) if listing.is_file() else []
    usable = []
    for folder in extension.include_folders:
        holders = [path for path in submodules if f"{folder}/".startswith(f"{path}/")]
        if _SEARCHED_ANYWAY.fullmatch(folder):
            continue
        if is_outside(folder):
            fix = "copy it in and add it to include, or make it a [header-library]"
            text = f"the include folder {folder} is outside the project; {fix}"
            todos.in_setup(extension.line, text, near=folder)
        elif holders and not any((copy / holders[0]).glob("*")):
            fix = "run `git submodule update --init` there and draft again, or copy its headers in"
            text = f"the submodule {holders[0]} is empty; {fix}"
            todos.in_setup(extension.line, text, near=holders[0])
            usable.append(folder)
        elif (copy / folder).is_dir():
            usable.append(folder)
    return usable


def add_python_depends(tables: Tables, requirements: list[str]) -> list[str]:
    """Return the distributions that a kernel cannot depend on."""
    known = {distribution_of(name): name for name in _PYTHON_DEPENDS}
    written = (match[0] for each in requirements if (match := re.match(r"\w[\w.-]*", each.strip())))
    others = []
    for distribution in dict.fromkeys(written):
        plain = distribution.lower().replace("_", "-")
        if name := known.get(plain):
            table = tables.setdefault(_PYTHON_DEPENDS[name], {})
            table.setdefault("python-depends", []).append(name)
        elif plain not in _NOT_NEEDED:
            others.append(distribution)
    return others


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
    """The keys that an extension's compiler flags become."""
    cxx, nvcc = list(joined_flags(extension.cxx)), list(joined_flags(extension.nvcc))
    keys = {"include": extension.include_folders, "cxx-flags": _kept(cxx)}
    if any(source.endswith(C_SUFFIXES) for source in extension.sources):
        keys["c-flags"] = [flag for flag in _kept(cxx) if not _ONLY_CXX.fullmatch(flag)]
    if extension.has_device_code:
        halves = [f"__CUDA_NO_{name}__" for name in _HALF_MACROS]
        is_relocatable = extension.links_device_code or any(map(_RELOCATABLE.fullmatch, nvcc))
        keys["cuda-capabilities"] = _capabilities(setup, nvcc, todos)
        keys["cuda-flags"] = [
            *(f"-D{macro}" for macro in halves if f"-U{macro}" not in nvcc),
            # cpp_extension gives nvcc no NDEBUG, so `assert` works in its kernels.
            *([] if any(re.match(r"-[DU]NDEBUG\b", flag) for flag in nvcc) else ["-UNDEBUG"]),
            *(["-rdc=true"] if is_relocatable else []),
            # nvcc warns of a second level, and its own applies only to the host's code.
            *(flag for flag in _kept(nvcc) if flag[2:] not in halves and flag != "-O2"),
        ]
    return {key: values for key, values in keys.items() if values}


def stable_abi(setup: Setup) -> Version | None:
    """The version that every extension targets, if they all do."""
    pattern = r"-DTORCH_TARGET_VERSION=(0x[0-9a-fA-F]+)"
    found = [re.search(pattern, " ".join(joined_flags(each.cxx))) for each in setup.extensions]
    if not all(found):
        return None
    highest = max(int(match[1], 16) for match in found if match)
    return Version(highest >> 56, highest >> 48 & 0xFF)


def _kept(flags: list[str]) -> list[str]:
    """Those that neither Kiln nor another key of the section replaces."""
    replaced = (_SUPPLIED, _ARCHITECTURE, _RELOCATABLE)
    return [f for f in flags if f[:2] != "-I" and not any(p.fullmatch(f) for p in replaced)]


def _capabilities(setup: Setup, nvcc: list[str], todos: Todos) -> list[str]:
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
        todos.note(
            "setup.py chose the architectures by the local GPU, and so does Kiln's default; "
            "if the code needs certain ones, list them in cuda-capabilities"
        )
        return []
    return list(map(str, merged(archs)))
