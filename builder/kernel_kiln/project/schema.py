"""Which keys each edition of `build.toml` has."""

from collections.abc import Iterator
from typing import Any

from kernel_kiln.project.checks import (
    Check,
    array,
    as_table,
    matching,
    named,
    one_of,
    table,
    whole_number,
)
from kernel_kiln.project.editions import older_edition, optional_in_3
from kernel_kiln.project.faults import Fault, Key, shown
from kernel_kiln.project.limits import MAX_ENTRIES, MAX_NAME, MAX_SOURCES
from kernel_kiln.project.model import BACKENDS, NOT_HEADERS
from kernel_kiln.util.versions import DECLARED, Version

FRAMEWORKS = ("torch", "torch-noarch", "tvm-ffi", "mlx-noarch")
NAME_PATTERN = rf"[a-z][-a-z0-9]{{0,{MAX_NAME - 2}}}[a-z0-9]"

_TEXT = matching(r"[^\0]*", "a string")
_TEXTS = array(_TEXT)
_SOURCES = array(_TEXT, MAX_SOURCES)
_NAME = matching(
    NAME_PATTERN, f"two or more lower-case letters, digits and inner dashes, {MAX_NAME} at most"
)
# It goes into LOCAL_KERNELS and into the card's Python, where other signs have a meaning.
_REPO_ID = matching(r"[A-Za-z0-9_./-]+", 'a repository such as "my-org/my-op"')
_VERSION = matching(DECLARED, 'a version such as "12.8"')
GIT_URL = matching(
    r"(https?|git|ssh|git\+ssh|git\+https?)://[^\s/]\S*|[^\s@/:]+@[^\s/:]+:\S+", "a git URL"
)
_CAPABILITIES = array(
    matching(r"[0-9]{1,2}\.[0-9][af]?(\+PTX)?", 'a capability such as "8.0", "9.0a" or "12.0+PTX"')
)
_CUTLASS = ("2_10", "3_5", "3_6", "3_8", "3_9", "4_0", "4_4", "4_5")
_DEPENDS = (*NOT_HEADERS, "sycl_tla", "metal-cpp", *(f"cutlass_{v}" for v in _CUTLASS))
_INNER_FOLDER = matching(r"(?!/)(?!(.*/)?\.\.(/|$))[^\0\n]+", "a relative folder, without `..`")
_HEADER_LIBRARY = {
    "path": _INNER_FOLDER,
    "package": matching(r"[A-Za-z0-9][\w.-]*==\d[\w.+]*", 'one release, such as "name==1.2.0"'),
    "git": matching(r"(https?|git|ssh|file)://\S+|\w[^\s@/:]*@[^\s/:]+:\S+", "a git URL"),
    "commit": matching(r"[0-9a-f]{40}", "all 40 digits of a commit, since a tag can move"),
    "include": array(_INNER_FOLDER),
}


def _tileiras_version(value: Any, key: Key) -> Iterator[Fault]:
    if any(_VERSION(value, key)) or Version.declared(value) < (13, 2):
        yield Fault(key, f'expected "13.2" or a later version; found {shown(value)}')


_CPP = {"src": _SOURCES, "depends": _TEXTS, "include": _TEXTS, "cxx-flags": _TEXTS}
_RUST = {"src": _SOURCES, "cargo-manifest": _TEXT}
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
    "rust-cutile": {**_RUST, "tileiras-minver": _tileiras_version},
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


def find_faults(document: dict[str, Any]) -> Iterator[Fault]:
    edition = older_edition(document)
    if edition is None:
        yield from _faults(document)
    elif edition < 3 or len(optional_in_3(document)) > 1:
        mend = "run `kiln update-build`, which keeps its comments"
        yield Fault((), f"this file is of edition {edition}, and Kiln builds 4 and later; {mend}")
    else:
        # One omission is as likely a slip in a file of edition 4.
        (omitted,) = optional_in_3(document)
        for key, text in _faults(document):
            if key == (() if omitted == "framework" else ("general", omitted)):
                text += " (if this file is of edition 3, run `kiln update-build`)"
            yield Fault(key, text)


def _faults(document: dict[str, Any]) -> Iterator[Fault]:
    general = as_table(document.get("general"))
    sections = [as_table(section) for section in as_table(document.get("kernel")).values()]
    edition = general.get("edition", 4)
    if "edition" in general and any(_edition(edition, ())):
        # The rest can still be checked, as the edition that it looks like.
        edition = 5 if any("backend" in section for section in sections) else 6
    libraries = [name[:MAX_NAME] for name in as_table(document.get("header-library"))]
    yield from _document(edition, libraries[:MAX_ENTRIES])(document, ())
    frameworks = [name for name in FRAMEWORKS if name in document]
    if len(frameworks) != 1:
        found = " and ".join(f"[{name}]" for name in frameworks) or "none"
        expected = "one framework table, such as [torch] or [torch-noarch]"
        yield Fault(tuple(frameworks[-1:]), f"expected {expected}; found {found}")
    key, backends = ("general", "backends"), general.get("backends")
    if backends == []:
        yield Fault(key, 'list at least one backend, such as "cpu" or "cuda"')
    listed = backends if isinstance(backends, list) else []
    if frameworks == ["mlx-noarch"] and any(backend != "metal" for backend in listed):
        yield Fault(key, 'an [mlx-noarch] kernel may list only "metal"')
    for name, section in as_table(document.get("kernel")).items():
        is_rust = str(as_table(section).get("language")).startswith("rust-")
        if is_rust and "tvm-ffi" not in document:
            yield Fault(("kernel", name, "language"), "Rust needs the framework table [tvm-ffi]")
    bindings = [as_table(document[name]) for name in frameworks]
    lists = [each.get("src") for each in (*bindings, *sections)]
    counts = [len(src) for src in lists if isinstance(src, list)]
    # A single list that is too long has been named already.
    if max(counts, default=0) <= MAX_SOURCES < sum(counts):
        limit = f"Kiln takes at most {MAX_SOURCES:,}; headers need not be listed"
        yield Fault(("kernel",), f"the sections list {sum(counts):,} sources, and {limit}")


def _edition(value: Any, key: Key) -> Iterator[Fault]:
    if type(value) is not int or value not in (5, 6):
        expected = "5 or 6, without quotes (edition 4 leaves it out)"
        yield Fault(key, f"expected {expected}; found {shown(value)}")


def _document(edition: int, libraries: list[str]) -> Check:
    binding = {"src": _SOURCES, "include": _TEXTS, "pyext": _TEXTS, "cxx-flags": _TEXTS}
    bounds = {"minver": _VERSION, "maxver": _VERSION}
    fields = {
        "general": _general(edition, bounds),
        "torch": table({**binding, **bounds, "stable-abi": _stable_abi(edition)}),
        "torch-noarch": table({"pyext": _TEXTS, "cuda_capabilities": _TEXTS, "rocm_archs": _TEXTS}),
        "tvm-ffi": table(binding, required=["src"] if edition < 6 else []),
        "kernel": _sections(edition, array(one_of(*_DEPENDS, *libraries))),
        "header-library": named(_header_library),
    }
    if edition >= 6:
        fields["mlx-noarch"] = table({"pyext": _TEXTS})
    return table(fields, required=["general"])


def _general(edition: int, bounds: dict[str, Check]) -> Check:
    kernel_depends = {"kernel-depends": array(kernel_dependency)} if edition >= 5 else {}
    fields = {
        "name": _NAME,
        "version": whole_number,
        "edition": _edition,
        "license": _TEXT,
        "backends": array(one_of(*BACKENDS)),
        "upstream": GIT_URL,
        "source": GIT_URL,
        "python-depends": array(one_of(*_PYTHON_DEPENDS)),
        "hub": table({"repo-id": _REPO_ID, "branch": _TEXT}),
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


def kernel_dependency(value: Any, key: Key) -> Iterator[Fault]:
    fields = {"repo-id": _TEXT, "version": whole_number, "revision": _TEXT}
    yield from table(fields, required=["repo-id"])(value, key)
    if isinstance(value, dict) and ("version" in value) == ("revision" in value):
        yield Fault(key, "give each entry exactly one of version and revision")


def _header_library(value: Any, key: Key) -> Iterator[Fault]:
    yield from table(_HEADER_LIBRARY)(value, key)
    if not isinstance(value, dict):
        return
    origin = set(value) & set(_HEADER_LIBRARY) - {"include"}
    if origin not in ({"path"}, {"package"}, {"git", "commit"}):
        yield Fault(key, "give either path, or package, or git and commit")
    if value.get("include") == []:
        yield Fault((*key, "include"), "list at least one folder, or remove the key")
    if key[-1] in NOT_HEADERS:
        yield Fault(key, "that name is taken; choose another")


def _stable_abi(edition: int) -> Check:
    def check(value: Any, key: Key) -> Iterator[Fault]:
        if not isinstance(value, dict):
            yield from _VERSION(value, key)
        elif edition < 5:
            yield Fault(key, "a version for each backend needs `edition = 5` or later in [general]")
        else:
            yield from table(dict.fromkeys(BACKENDS, _VERSION))(value, key)

    return check


def _sections(edition: int, depends: Check) -> Check:
    if edition >= 6:
        selector, other, kinds = "language", "backend", _LANGUAGES
    else:
        selector, other = "backend", "language"
        kinds = {name[4:]: keys for name, keys in _LANGUAGES.items() if name.startswith("cpp-")}

    def section(value: Any, key: Key) -> Iterator[Fault]:
        given = as_table(value)
        kind = given.get(selector)
        if isinstance(kind, str) and kind in kinds:
            keys = dict(kinds[kind])
            required = [name for name in _REQUIRED_IN_SECTION if name in keys]
        else:
            # Whatever kind was meant, a key that no kind has is a fault too.
            keys = {name: check for each in kinds.values() for name, check in each.items()}
            required = []
        if isinstance(value, dict) and kind is None:
            instead = f" in place of {other}" if other in value else ""
            needs = f"edition {edition} needs {selector}{instead}, one of: {', '.join(kinds)}"
            yield Fault(key, needs)
            value = {name: entry for name, entry in value.items() if name != other}
        if "depends" in keys:
            keys["depends"] = depends
        yield from table({selector: one_of(*kinds), **keys}, required)(value, key)

    return named(section)
