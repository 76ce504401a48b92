"""Audits of a variant's libraries: what they need, what they export, and their GPU code."""

import importlib.resources
import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from abi3info import DATAS, FUNCTIONS  # type: ignore[import-untyped]

from kernel_kiln.audit.findings import Policy
from kernel_kiln.audit.stable_abi import stable_abi_findings
from kernel_kiln.audit.variant_files import matches_in
from kernel_kiln.backends.cuda import majors
from kernel_kiln.binary.elf import LibraryInfo, read_library
from kernel_kiln.binary.fatbin import entries_of_library, relocatable_ptx
from kernel_kiln.binary.symbols import show_symbols
from kernel_kiln.util import Diagnostic, KilnError, Version, some_of
from kernel_kiln.variant import choice
from kernel_kiln.variant.archive import LIBRARY
from kernel_kiln.variant.metadata import METADATA_FILE, BackendInfo

# Importing Torch or tvm-ffi has loaded these, so they need no search path.
_FROM_TORCH = r"ld-linux-.*|lib(torch|torch_cpu|c10|gomp|tvm_ffi)\.so(\.\d+)*"
# For each backend, the NAME of each libNAME.so that its build of Torch loads too.
_FROM_BACKEND = {
    "cuda": r"torch_cuda|c10_cuda|cuda|cudart|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse"
    r"|cusparseLt|nccl|nvJitLink|nvrtc"
    # These come in the same wheels, where `_ops.py` finds them.
    r"|cufftw|cufile|cupti|cusolverMg|nvblas",
    "rocm": r"torch_hip|c10_hip|amdhip64|hiprtc|hipblas|hipblaslt|hipsparse|rocblas|MIOpen|rccl",
    "xpu": r"torch_xpu|c10_xpu|sycl|ur_loader|ze_loader|dnnl|imf|intlc|irng|svml|iomp5|mkl_\w+",
}
_ORIGIN = "$ORIGIN"
_ENTRY_POINTS = re.compile(r"PyInit_\w+|__tvm_ffi_\w+|_init|_fini|_edata|_end|__bss_start")
_FACETS = "codecvt|collate|ctype|messages|money_get|money_put|moneypunct|num_get|num_put|numpunct"
# The mangled names of state that a process must have only once, as verbose patterns.
_SHARED_STATE = {
    "the standard streams": r"_ZSt(3cin|4cout|4cerr|4clog) | _ZNSt8ios_base(4Init11_S_|6xalloc).*",
    "the locales": rf"""_ZNSt6locale(10_S_classic|9_S_global|2id11_S_refcount)E
        | _ZNSt(7__cxx11)?\d+({_FACETS}|time_get|time_put)I[cw]     # A facet of char or wchar_t,
          (Lb[01]E|c11__mbstate_t|St19[io]streambuf_iterator.*)?E   # its other arguments,
          2idE                                                      # and its static id.
        """,
    "exception handling": r"__cxa_get_globals|__cxa_allocate_exception|_Unwind_RaiseException",
    "the terminate and new handlers": r"_ZN10__cxxabiv119__terminate_handlerE|_ZSt9terminatev"
    r"|_ZSt15set_new_handlerPFvvE",
    "the error categories": r"_ZNSt3_V21\d(generic|system)_categoryEv|_ZSt15future_categoryv",
    "the locks of call_once and shared_ptr": r"_ZSt11__once_call|_ZNSt10_Sp_lockerC.*",
}
# A stripped library still holds the messages of the runtime's own code.
_SHARED_STATE_MESSAGES = {
    "the standard streams": b"ios_base::_M_grow_words is not valid",
    "the locales": b"locale::_S_normalize_category category not found",
    "the terminate and new handlers": b"terminate called without an active exception",
}


def library_findings(
    variant: Path, files: Mapping[str, Path], backend: BackendInfo, policy: Policy
) -> Iterator[Diagnostic]:
    places = list(filter(LIBRARY.search, files))
    if places and variant.name.endswith(("-darwin", "-windows")):
        message = "its libraries are not for Linux, and were not read"
        yield Diagnostic("libraries", message, is_error=False, place=places[0])
        return
    stable_abi = policy.torch_stable_abi
    named = choice.read(variant.name)
    if not stable_abi and named and named.version and named.kind == choice.STABLE_ABI:
        stable_abi = Version(*named.version)
    cuda = named.toolkit if named and named.backend == "cuda" else None
    manylinux = manylinux_policy(policy.manylinux)
    libraries, gpu_archs = {}, {}
    for place in places:
        try:
            libraries[place] = read_library(files[place])
            gpu_archs[place] = {entry.arch for entry in entries_of_library(files[place])}
            gpu_archs[place] |= relocatable_ptx(files[place]) & {*(backend.get("archs") or ())}
        except Exception as error:  # A damaged file fails in pyelftools in many ways.
            message = f"is not a shared library ({error})"
            yield Diagnostic("libraries", message, hint="build again", place=place)
    beside = {place: _found_beside(place, libraries[place], files) for place in libraries}
    bundled = {place for found in beside.values() for place in found.values()}
    for place, library in libraries.items():
        findings = [
            *_symbol_versions(library, manylinux),
            *_python_abi(library, policy.python_abi),
            *(stable_abi_findings(library, stable_abi) if stable_abi else ()),
            *_linkage(library, manylinux, backend["type"], beside[place].keys()),
            *(_cuda_major(library, cuda[0], beside[place].keys()) if cuda else ()),
            # Python loads each kernel in a scope of its own, with the libraries that it needs.
            *(() if place in bundled else _exports(library)),
            *_runtime_state(library),
        ]
        yield from (finding._replace(place=place) for finding in findings)
    own_archs = [archs for place, archs in gpu_archs.items() if place not in bundled]
    if own_archs and backend["type"] == "cuda":
        yield from _architectures(set().union(*own_archs), backend.get("archs") or [])


def _found_beside(place: str, library: LibraryInfo, files: Mapping[str, Path]) -> dict[str, str]:
    """The place in the variant of each library that this one needs and finds there."""
    places = {name: str(Path(place).parent / name) for name in library.needed}
    looks_beside = _ORIGIN in library.search_paths
    return {name: other for name, other in places.items() if looks_beside and other in files}


@cache
def manylinux_policy(name: str) -> dict[str, Any]:
    text = (importlib.resources.files("auditwheel") / "policy/manylinux-policy.json").read_text()
    policies = {policy["name"]: policy for policy in json.loads(text) if policy["symbol_versions"]}
    if name not in policies:
        problem = f"there is no policy {name!r}; use one of: {', '.join(policies)}"
        raise KilnError(problem, "usage")
    return dict(policies[name])


def _symbol_versions(library: LibraryInfo, policy: dict[str, Any]) -> Iterator[Diagnostic]:
    allowed = policy["symbol_versions"].get(library.machine, {})
    for version in sorted(library.versions):
        family, _, number = version.partition("_")
        if family in allowed and number not in allowed[family]:
            users = show_symbols(name for name, own in library.imports.items() if own == version)
            message = f"needs {version}, which {policy['name']} lacks, for {users or 'its loader'}"
            yield Diagnostic("manylinux", message, hint="build it with `kiln build`")


def _linkage(
    library: LibraryInfo, policy: dict[str, Any], backend: str, bundled: Collection[str]
) -> Iterator[Diagnostic]:
    loaded = _FROM_TORCH
    if backend in _FROM_BACKEND:
        loaded += rf"|lib({_FROM_BACKEND[backend]})\.so(\.\d+)*"
    unlisted = [name for name in library.needed if name not in (*policy["lib_whitelist"], *bundled)]
    if foreign := [name for name in unlisted if not re.fullmatch(loaded, name)]:
        suppliers = f"neither {policy['name']} nor a {backend} Torch"
        message = f"needs {some_of(foreign)}, which {suppliers} supplies"
        hint = "link that statically, or copy it into the project and give its path in `libraries`"
        yield Diagnostic("libraries", message, hint=hint)
    for path in (path for path in library.search_paths if path != _ORIGIN):
        yield Diagnostic("paths", f"has the rpath {path}", hint="link it with no -rpath")


def _cuda_major(library: LibraryInfo, major: int, bundled: Collection[str]) -> Iterator[Diagnostic]:
    needed = [name for name in library.needed if name not in bundled]
    if wrong := [name for name in needed if majors.is_for_another(name, major)]:
        message = f"needs {some_of(wrong)}, which a Torch for CUDA {major} does not have"
        hint = (
            f"build it for CUDA {major}, or rule that out with minver or maxver in [general.cuda]"
        )
        yield Diagnostic("libraries", message, hint=hint)


def _exports(library: LibraryInfo) -> Iterator[Diagnostic]:
    if stray := [name for name in library.exports if not _ENTRY_POINTS.fullmatch(name)]:
        message = f"exports {show_symbols(stray)}, which another kernel's symbols could replace"
        hint = "export only PyInit_* and __tvm_ffi_*, with a version script"
        yield Diagnostic("exports", message, hint=hint)


def _runtime_state(library: LibraryInfo) -> Iterator[Diagnostic]:
    names = "\n".join(library.defined)
    copied = []
    for state, pattern in _SHARED_STATE.items():
        text = _SHARED_STATE_MESSAGES.get(state)
        is_defined = re.search(rf"^(?:{pattern})$", names, re.MULTILINE | re.VERBOSE)
        if is_defined or (text and matches_in(library.path, re.compile(re.escape(text)))):
            copied.append(state)
    if copied:
        message = f"has its own copy of {', '.join(copied)}, beside Torch's"
        hint = "link libstdc++ and libgcc as shared libraries"
        yield Diagnostic("cxx-runtime", message, hint=hint)


def _python_abi(library: LibraryInfo, oldest: Version) -> Iterator[Diagnostic]:
    added = {
        symbol.name: Version(item.added.major, item.added.minor)
        for table in (FUNCTIONS, DATAS)
        for symbol, item in table.items()
    }
    used = sorted(name for name in library.imports if re.match(r"_?Py[A-Z_]", name))
    if unstable := [name for name in used if name not in added]:
        message = f"uses {some_of(unstable)}, outside Python's stable ABI"
        yield Diagnostic("abi3", message, hint="register ops with TORCH_LIBRARY, without pybind11")
    if newer := [f"{name} ({added[name]})" for name in used if added.get(name, oldest) > oldest]:
        message = f"uses {some_of(newer)}, which Python {oldest} lacks"
        yield Diagnostic("abi3", message, hint="keep to its limited API")


def _architectures(found: set[str], listed: list[str]) -> Iterator[Diagnostic]:
    # `9.0+PTX` stands for both machine code and PTX.
    expected = {*listed, *(arch.removesuffix("+PTX") for arch in listed)}
    problems = []
    if missing := expected - found:
        problems.append(f"lists {' '.join(sorted(missing))}, for which there is no code")
    if extra := found - expected:
        problems.append(f"does not list {' '.join(sorted(extra))}, for which there is code")
    if problems:
        message = f"backend.archs {', and '.join(problems)}"
        hint = "choose architectures with cuda-capabilities, not with flags, and build again"
        yield Diagnostic("architectures", message, hint=hint, place=METADATA_FILE)
