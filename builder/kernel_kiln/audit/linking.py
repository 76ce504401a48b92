"""Audits of what a library asks of the system, and of what it shares with the process."""

import importlib.resources
import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from kernel_kiln.audit.search import matches_in
from kernel_kiln.binary.elf import LibraryInfo
from kernel_kiln.binary.symbols import show_symbols
from kernel_kiln.util import Diagnostic, KilnError, some_of

# Importing Torch or tvm-ffi has loaded these, so they need no search path.
_FROM_TORCH = r"ld-linux-.*|lib(torch|torch_cpu|c10|gomp|tvm_ffi)\.so(\.\d+)*"
# For each backend, the NAME of each libNAME.so that its build of Torch loads too.
_FROM_BACKEND = {
    "cuda": r"torch_cuda|c10_cuda|cuda|cudart|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse"
    r"|cusparseLt|nccl|nvJitLink|nvrtc",
    "rocm": r"torch_hip|c10_hip|amdhip64|hiprtc|hipblas|hipblaslt|hipsparse|rocblas|MIOpen|rccl",
    "xpu": r"torch_xpu|c10_xpu|sycl|ur_loader|ze_loader|dnnl|imf|intlc|irng|svml|iomp5|mkl_\w+",
}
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


@cache
def manylinux_policy(name: str) -> dict[str, Any]:
    text = (importlib.resources.files("auditwheel") / "policy/manylinux-policy.json").read_text()
    policies = {policy["name"]: policy for policy in json.loads(text) if policy["symbol_versions"]}
    if name not in policies:
        problem = f"there is no policy {name!r}; use one of: {', '.join(policies)}"
        raise KilnError(problem, "usage")
    return dict(policies[name])


def symbol_versions(library: LibraryInfo, policy: dict[str, Any]) -> Iterator[Diagnostic]:
    allowed = policy["symbol_versions"].get(library.machine, {})
    for version in sorted(library.versions):
        family, _, number = version.partition("_")
        if family in allowed and number not in allowed[family]:
            users = show_symbols(name for name, own in library.imports.items() if own == version)
            message = f"needs {version}, which {policy['name']} lacks, for {users or 'its loader'}"
            yield Diagnostic("manylinux", message, hint="build it with `kiln build`")


def needed_libraries(
    library: LibraryInfo, policy: dict[str, Any], backend: str
) -> Iterator[Diagnostic]:
    loaded = _FROM_TORCH
    if backend in _FROM_BACKEND:
        loaded += rf"|lib({_FROM_BACKEND[backend]})\.so(\.\d+)*"
    unlisted = [name for name in library.needed if name not in policy["lib_whitelist"]]
    if foreign := [name for name in unlisted if not re.fullmatch(loaded, name)]:
        suppliers = f"neither {policy['name']} nor a {backend} Torch"
        message = f"needs {some_of(foreign)}, which {suppliers} supplies"
        yield Diagnostic("libraries", message, hint="link that statically, or do without")


def search_paths(library: LibraryInfo) -> Iterator[Diagnostic]:
    for path in library.search_paths:
        yield Diagnostic("paths", f"has the rpath {path}", hint="link it with no -rpath")


def exports(library: LibraryInfo) -> Iterator[Diagnostic]:
    if stray := [name for name in library.exports if not _ENTRY_POINTS.fullmatch(name)]:
        message = f"exports {show_symbols(stray)}, which another kernel's symbols could replace"
        hint = "export only PyInit_* and __tvm_ffi_*, with a version script"
        yield Diagnostic("exports", message, hint=hint)


def runtime_state(library: LibraryInfo) -> Iterator[Diagnostic]:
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
