"""Which keys each edition of `build.toml` has."""

from collections.abc import Iterator
from typing import Any

from kernel_kiln.project.checks import Check, array, matching, one_of, table, whole_number
from kernel_kiln.project.model import BACKENDS

FRAMEWORKS = ("torch", "torch-noarch", "tvm-ffi", "mlx-noarch")
NAME_PATTERN = r"[a-z][-a-z0-9]*[a-z0-9]"

_TEXT = matching(r"[^\0]*", "a string")
_TEXTS = array(_TEXT)
_VERSION = matching(r"[0-9]{1,4}\.[0-9]{1,4}", 'a version of two numbers, such as "12.8"')
_URL = matching(
    r"(https?|git|ssh|git\+ssh|git\+https?)://[^\s/]\S*|[^\s@/:]+@[^\s/:]+:\S+", "a git URL"
)
_CAPABILITIES = array(
    matching(r"[0-9]{1,2}\.[0-9][af]?(\+PTX)?", 'a capability such as "8.0", "9.0a" or "12.0+PTX"')
)
_CUTLASS = ("2_10", "3_5", "3_6", "3_8", "3_9", "4_0", "4_4", "4_5")
_NOT_HEADERS = ("torch", "torch-stable-abi-shim")
_DEPENDS = (*_NOT_HEADERS, "sycl_tla", "metal-cpp", *(f"cutlass_{v}" for v in _CUTLASS))
_INNER_FOLDER = matching(r"(?!/)(?!(.*/)?\.\.(/|$))[^\0\n]+", "a relative folder, without `..`")
_HEADER_LIBRARY = {
    "path": _INNER_FOLDER,
    "package": matching(r"[A-Za-z0-9][\w.-]*==\d[\w.+]*", 'one release, such as "name==1.2.0"'),
    "git": matching(r"(https?|git|ssh|file)://\S+|\w[^\s@/:]*@[^\s/:]+:\S+", "a git URL"),
    "commit": matching(r"[0-9a-f]{40}", "all 40 digits of a commit, since a tag can move"),
    "include": array(_INNER_FOLDER),
}
_CPP = {"src": _TEXTS, "depends": _TEXTS, "include": _TEXTS, "cxx-flags": _TEXTS}
_RUST = {"src": _TEXTS, "cargo-manifest": _TEXT}
_LANGUAGES: dict[str, dict[str, Check]] = {
    "cpp-cpu": _CPP,
    "cpp-cuda": {
        **_CPP,
        "cuda-flags": _TEXTS,
        "cuda-capabilities": _CAPABILITIES,
        "cuda-minver": _VERSION,
    },
    "cpp-rocm": {**_CPP, "hip-flags": _TEXTS, "rocm-archs": _TEXTS},
    "cpp-metal": _CPP,
    "cpp-xpu": {**_CPP, "sycl-flags": _TEXTS},
    "rust-cpu": _RUST,
    "rust-cuda-oxide": {**_RUST, "cuda-capabilities": _CAPABILITIES},
    "rust-cutile": {**_RUST, "tileiras-minver": _VERSION},
}
_REQUIRED_IN_SECTION = ("src", "depends", "cargo-manifest", "tileiras-minver")
# The loader refuses any other name, and a name that belongs to another backend.
_PYTHON_DEPENDS = ("einops", "helion", "tvm-ffi")
_BACKEND_PYTHON_DEPENDS = {
    "cuda": ("nvidia-cutlass-dsl",),
    "neuron": ("nki",),
    "xpu": ("onednn",),
    "tpu": (),
}


def find_faults(document: dict[str, Any]) -> list[str]:
    general = document.get("general")
    written = general.get("edition") if isinstance(general, dict) else None
    if written is not None and (type(written) is not int or written not in (5, 6)):
        return [f"general.edition: expected 5 or 6 (edition 4 leaves it out); found {written!r}"]
    edition = written or 4
    libraries = document.get("header-library")
    declared = list(libraries) if isinstance(libraries, dict) else []
    faults = list(_document(edition, declared)(document, ""))
    frameworks = [name for name in FRAMEWORKS if name in document]
    if len(frameworks) != 1:
        found = " and ".join(f"[{name}]" for name in frameworks) or "none"
        faults.append(
            f"expected one framework table, such as [torch] or [torch-noarch]; found {found}"
        )
    if faults:
        return faults
    if not document["general"]["backends"]:
        return ['general.backends: list at least one backend, such as "cpu" or "cuda"']
    if frameworks == ["mlx-noarch"] and set(document["general"]["backends"]) != {"metal"}:
        return ['general.backends: an [mlx-noarch] kernel may list only "metal"']
    return []


def _document(edition: int, libraries: list[str]) -> Check:
    binding = {"src": _TEXTS, "include": _TEXTS, "pyext": _TEXTS, "cxx-flags": _TEXTS}
    bounds = {"minver": _VERSION, "maxver": _VERSION}
    fields = {
        "general": _general(edition, bounds),
        "torch": table({**binding, **bounds, "stable-abi": _stable_abi(edition)}),
        "torch-noarch": table({"pyext": _TEXTS, "cuda_capabilities": _TEXTS, "rocm_archs": _TEXTS}),
        "tvm-ffi": table(binding, required=["src"] if edition < 6 else []),
        "kernel": _sections(edition, array(one_of(*_DEPENDS, *libraries))),
        "header-library": table(dict.fromkeys(libraries, _header_library)),
    }
    if edition >= 6:
        fields["mlx-noarch"] = table({"pyext": _TEXTS})
    return table(fields, required=["general"])


def _general(edition: int, bounds: dict[str, Check]) -> Check:
    kernel_depends = {"kernel-depends": array(_kernel_dependency)} if edition >= 5 else {}
    fields = {
        "name": matching(NAME_PATTERN, "two or more lower-case letters, digits and inner dashes"),
        "version": whole_number,
        "edition": whole_number,
        "license": _TEXT,
        "backends": array(one_of(*BACKENDS)),
        "upstream": _URL,
        "source": _URL,
        "python-depends": array(one_of(*_PYTHON_DEPENDS)),
        "hub": table({"repo-id": _TEXT, "branch": _TEXT}),
        **kernel_depends,
    }
    for backend, names in _BACKEND_PYTHON_DEPENDS.items():
        if backend != "tpu" or edition >= 5:
            fields[backend] = table(
                {
                    "python-depends": array(one_of(*names, *_PYTHON_DEPENDS)),
                    **(bounds if backend == "cuda" else {}),
                    **(kernel_depends if backend != "tpu" else {}),
                }
            )
    if edition >= 6:
        fields["build-layout"] = one_of("files", "zip")
    return table(fields, required=["name", "version", "license", "backends"])


def _kernel_dependency(value: Any, key: str) -> Iterator[str]:
    fields = {"repo-id": _TEXT, "version": whole_number, "revision": _TEXT}
    yield from table(fields, required=["repo-id"])(value, key)
    if isinstance(value, dict) and ("version" in value) == ("revision" in value):
        yield f"{key}: give each entry exactly one of version and revision"


def _header_library(value: Any, key: str) -> Iterator[str]:
    yield from table(_HEADER_LIBRARY)(value, key)
    if not isinstance(value, dict):
        return
    origin = set(value) & set(_HEADER_LIBRARY) - {"include"}
    if origin not in ({"path"}, {"package"}, {"git", "commit"}):
        yield f"{key}: give either path, or package, or git and commit"
    if value.get("include") == []:
        yield f"{key}.include: list at least one folder, or remove the key"
    if key.partition(".")[2] in _NOT_HEADERS:
        yield f"{key}: that name is taken; choose another"


def _stable_abi(edition: int) -> Check:
    def check(value: Any, key: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield from _VERSION(value, key)
        elif edition < 5:
            yield f"{key}: a version for each backend needs `edition = 5` or later in [general]"
        else:
            yield from table(dict.fromkeys(BACKENDS, _VERSION))(value, key)

    return check


def _sections(edition: int, depends: Check) -> Check:
    if edition >= 6:
        selector, other, kinds = "language", "backend", _LANGUAGES
    else:
        selector, other = "backend", "language"
        kinds = {name[4:]: keys for name, keys in _LANGUAGES.items() if name.startswith("cpp-")}

    def section(value: Any, key: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield f"{key}: expected a table; found {value!r}"
        elif selector not in value:
            instead = f" in place of {other}" if other in value else ""
            yield f"{key}: edition {edition} needs {selector}{instead}, one of: {', '.join(kinds)}"
        elif value[selector] not in list(kinds):
            yield from one_of(*kinds)(value[selector], f"{key}.{selector}")
        else:
            keys = {k: depends if k == "depends" else v for k, v in kinds[value[selector]].items()}
            required = [name for name in _REQUIRED_IN_SECTION if name in keys]
            yield from table({selector: _TEXT, **keys}, required)(value, key)

    def check(value: Any, key: str) -> Iterator[str]:
        names = value if isinstance(value, dict) else ()
        yield from table(dict.fromkeys(names, section))(value, key)

    return check
