"""Audits of what a library asks of the system, and of what it shares with the process."""

import importlib.resources
import json
import re
from collections.abc import Iterator
from typing import Any

from kernel_kiln.audit.findings import Finding
from kernel_kiln.binary.elf import Library, show_symbols
from kernel_kiln.util.console import some_of
from kernel_kiln.util.diagnostics import KilnError

# Importing Torch or tvm-ffi has loaded these, so they need no search path.
_FROM_TORCH = r"ld-linux-.*|lib(torch|torch_cpu|c10|gomp|tvm_ffi)\.so(\.\d+)*"
_FROM_BACKEND = {
    "cuda": r"torch_cuda|c10_cuda|cuda|cudart|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse"
    r"|cusparseLt|nccl|nvJitLink|nvrtc",
    "rocm": r"torch_hip|c10_hip|amdhip64|hiprtc|hipblas|hipblaslt|hipsparse|rocblas|MIOpen|rccl",
    "xpu": r"torch_xpu|c10_xpu|sycl|ur_loader|ze_loader|dnnl|imf|intlc|irng|svml|iomp5|mkl_\w+",
}
_ENTRY_POINTS = re.compile(r"PyInit_\w+|__tvm_ffi_\w+|_init|_fini|_edata|_end|__bss_start")
_FACETS = "codecvt|collate|ctype|messages|money_get|money_put|moneypunct|num_get|num_put|numpunct"
_SHARED_STATE = {
    "the standard streams": r"_ZSt(3cin|4cout|4cerr|4clog)|_ZNSt8ios_base(4Init11_S_|6xalloc).*",
    "the locales": r"_ZNSt6locale(10_S_classic|9_S_global|2id11_S_refcount)E"
    rf"|_ZNSt(7__cxx11)?\d+({_FACETS}|time_get|time_put)I[cw]"
    r"(Lb[01]E|c11__mbstate_t|St19[io]streambuf_iterator.*)?E2idE",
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


def manylinux_policy(name: str) -> dict[str, Any]:
    text = (importlib.resources.files("auditwheel") / "policy/manylinux-policy.json").read_text()
    policies = {policy["name"]: policy for policy in json.loads(text) if policy["symbol_versions"]}
    if name not in policies:
        raise KilnError(f"there is no policy {name!r}; use one of: {', '.join(policies)}")
    return dict(policies[name])


def symbol_versions(library: Library, policy: dict[str, Any]) -> Iterator[Finding]:
    allowed = policy["symbol_versions"].get(library.machine, {})
    for version in sorted(library.versions):
        family, _, number = version.partition("_")
        if family in allowed and number not in allowed[family]:
            users = show_symbols(name for name, own in library.imports.items() if own == version)
            yield Finding(
                "manylinux",
                library.place,
                f"needs {version}, which {policy['name']} lacks, for {users or 'its loader'}; "
                "build it with `kiln build`",
            )


def needed_libraries(library: Library, policy: dict[str, Any], backend: str) -> Iterator[Finding]:
    loaded = rf"{_FROM_TORCH}|lib({_FROM_BACKEND.get(backend, '(?!)')})\.so(\.\d+)*"
    foreign = [
        name
        for name in library.needed
        if name not in policy["lib_whitelist"] and not re.fullmatch(loaded, name)
    ]
    if foreign:
        yield Finding(
            "libraries",
            library.place,
            f"needs {some_of(foreign)}, which neither {policy['name']} nor a {backend} Torch "
            "supplies; link that statically, or do without",
        )


def search_paths(library: Library) -> Iterator[Finding]:
    for path in library.search_paths:
        yield Finding("paths", library.place, f"has the rpath {path}; link it with no -rpath")


def exports(library: Library) -> Iterator[Finding]:
    if stray := [name for name in library.exports if not _ENTRY_POINTS.fullmatch(name)]:
        yield Finding(
            "exports",
            library.place,
            f"exports {show_symbols(stray)}, which another kernel's could replace; "
            "export only PyInit_* and __tvm_ffi_*, with a version script",
        )


def runtime_state(library: Library) -> Iterator[Finding]:
    names = "\n".join(library.defined)
    copied = [
        state
        for state, pattern in _SHARED_STATE.items()
        if re.search(rf"(?m)^(?:{pattern})$", names)
        or (state in _SHARED_STATE_MESSAGES and library.holds(_SHARED_STATE_MESSAGES[state]))
    ]
    if copied:
        yield Finding(
            "c++ runtime",
            library.place,
            f"has its own copy of {', '.join(copied)}, beside Torch's; "
            "link libstdc++ and libgcc as shared libraries",
        )
