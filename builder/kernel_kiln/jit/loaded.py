"""The extensions of this process: give one back while its inputs are unchanged, or load anew."""

import importlib.machinery
import importlib.util
import os
import re
import threading
from collections import Counter, defaultdict
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch

from kernel_kiln.binary.symbols import SharedLibrary, demangled
from kernel_kiln.compile.lookups import Listings
from kernel_kiln.jit.client import run_worker
from kernel_kiln.jit.registrations import Registrations
from kernel_kiln.jit.request import GENERATED_MODULE, Built, Request
from kernel_kiln.util import Digests, storage


class _Loaded(NamedTuple):
    # With its version, if it is not the first of that name.
    name: str
    variables: dict[str, str]
    built: Built
    result: ModuleType | str
    registrations: Registrations


_by_request: dict[str, _Loaded] = {}
_versions = Counter[str]()
_digests = Digests(None)
# Threads may build different names at once. The lock of "" is for loading.
_locks: defaultdict[str, threading.RLock] = defaultdict(threading.RLock)
os.register_at_fork(after_in_child=_locks.clear)


def get_or_build(request: Request, *, verbose: bool) -> ModuleType | str:
    if request.is_standalone:
        return run_worker(request, verbose=verbose).path
    key = storage.fingerprint(request._replace(variables={}))
    with _locks.setdefault(request.name, threading.RLock()):
        if (known := _by_request.get(key)) and _is_current(known, request, verbose):
            return known.result
        # As in cpp_extension. It also gives each library of a process a path of its own.
        version = _versions[request.name]
        name = f"{request.name}_v{version}" if version else request.name
        built = run_worker(request._replace(name=name), verbose=verbose)
        _versions[request.name] += 1
        with _locks.setdefault("", threading.RLock()):
            _by_request[key] = _load(request, name, built)
        return _by_request[key].result


def _is_current(known: _Loaded, request: Request, verbose: bool) -> bool:
    built, listings = known.built, Listings("/")
    if known.registrations.are_withdrawn or _digests.of_all(built.inputs) != built.inputs:
        return False
    if any(map(listings.change_in, built.lookups)):
        return False
    is_gone = not (request.is_python_module or Path(built.path).exists())
    # Only a build can tell whether a setting matters, or a library that the flags name has changed.
    if request.variables != known.variables or request.link_flags or is_gone:
        return run_worker(request._replace(name=known.name), verbose=verbose).path == built.path
    return True


def _load(request: Request, name: str, built: Built) -> _Loaded:
    library = SharedLibrary(Path(built.path))
    registrations = Registrations(request.name, library)
    result: ModuleType | str = built.path
    with registrations.replacing_earlier():
        if request.is_python_module:
            result = _import(library, name, request.name)
        else:
            torch.ops.load_library(built.path)
    return _Loaded(name, request.variables, built, result, registrations)


def _import(library: SharedLibrary, name: str, unversioned: str) -> ModuleType:
    names = (name, unversioned, GENERATED_MODULE)
    defined = next((each for each in names if library.exported([f"PyInit_{each}"])), name)
    # pybind11 hands out the module that it last made for a spec's name, whatever the file.
    unique = f"_kiln_{storage.fingerprint(str(library.path))[:16]}.{defined}"
    loader = importlib.machinery.ExtensionFileLoader(unique, str(library.path))
    spec = importlib.util.spec_from_file_location(unique, library.path, loader=loader)
    assert spec is not None
    try:
        module = importlib.util.module_from_spec(spec)
    except ImportError as error:
        if symbol := re.search(r"undefined symbol: (_Z\w+)", str(error)):
            error.add_note(f"That is {demangled([symbol[1]])[0]}, which no source defines.")
        raise
    module.__name__, module.__package__ = name, ""
    loader.exec_module(module)
    module.__spec__ = importlib.util.spec_from_file_location(name, library.path)
    return module
