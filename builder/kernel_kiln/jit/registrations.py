"""Withdraw the ops of an extension when new code for it is loaded.

A second TORCH_LIBRARY for one namespace would abort the process. Each of Torch's macros defines a
static object that starts with a `torch::Library`, whose `reset` undoes all that it registered.
"""

import ctypes
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from kernel_kiln.binary.symbols import SharedLibrary, demangled

_MARK = "_static_init_"
_OBJECT = re.compile(
    rf"(?:.*::)?(?P<stable>STABLE_)?TORCH_LIBRARY(?P<kind>_IMPL|_FRAGMENT)?{_MARK}(?P<rest>\w+)"
)
_CUSTOM_CLASS = "_ZTSN3c1014tagged_capsuleI"
_RESET = "_ZN5torch7Library5resetEv"

_active: list["Registrations"] = []


class Registrations:
    """What one library registers with Torch's dispatcher as it loads."""

    def __init__(self, name: str, library: SharedLibrary) -> None:
        self._name, self._path = name, library.path
        self.are_withdrawn = False
        # Each object's offset, and whether it holds a pointer to its torch::Library.
        self._objects: list[tuple[int, bool]] = []
        # Those of TORCH_LIBRARY itself, which only one library may have; and of its fragments.
        self._namespaces: set[str] = set()
        self._extended: set[str] = set()
        self._ops: set[str] = set()
        for symbol, offset in library.addresses(_MARK):
            # Link-time optimisation adds a suffix.
            if found := _OBJECT.fullmatch(demangled([symbol.partition(".")[0]])[0]):
                self._objects.append((offset, bool(found["stable"])))
                if not found["kind"]:
                    self._namespaces.add(found["rest"])
                elif found["kind"] == "_FRAGMENT":
                    self._extended.add(found["rest"].rpartition("_")[0])
        self._has_classes = bool(self._objects and library.addresses(_CUSTOM_CLASS))

    @contextmanager
    def replacing_earlier(self) -> Iterator[None]:
        """Load the library within this."""
        if not self._objects:
            yield
            return
        withdrawn: set[str] = set()
        for earlier in list(filter(self._clashes_with, _active)):
            if self._has_classes and earlier._has_classes:
                raise self._refusal(
                    f"Torch cannot replace the torch::class_ types of {earlier._name}; "
                    "choose another namespace, or start a new process"
                )
            if earlier._name != self._name:
                takes = f"the extension {self._name} takes the namespace of {earlier._name}"
                warnings.warn(f"{takes}, whose ops are therefore gone", stacklevel=6)
            earlier._withdraw()
            withdrawn |= earlier._ops
        self._require_free_namespaces()
        # The dispatcher still lists an op for which Python has registered something.
        before = _op_names() - withdrawn
        try:
            yield
        finally:
            # An import can fail after the library has loaded.
            if _load_address(self._path) is not None:
                self._ops = _op_names() - before
                _active.append(self)

    def _clashes_with(self, earlier: "Registrations") -> bool:
        if self._namespaces & earlier._namespaces:
            return True
        # Fragments clash only by their ops. A new version that names one is taken to define it.
        ops = [op.partition(".")[0].partition("::") for op in earlier._ops]
        names = [name for space, _, name in ops if space in self._namespaces | self._extended]
        if earlier._name != self._name or not names:
            return False
        schema = rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})[(.\0]"
        return bool(re.search(schema.encode(), self._path.read_bytes()))

    def _require_free_namespaces(self) -> None:
        for namespace in self._namespaces:
            try:
                torch._C._dispatch_library("DEF", namespace, "").reset()
            except RuntimeError as error:
                problem = f"another library has the namespace {namespace}"
                fix = "choose another, or use TORCH_LIBRARY_FRAGMENT"
                raise self._refusal(f"{problem}; {fix}") from error

    def _refusal(self, reason: str) -> RuntimeError:
        return RuntimeError(f"Error loading extension '{self._name}': {reason}")

    def _withdraw(self) -> None:
        base = _load_address(self._path)
        assert base is not None
        for op in self._ops:
            _forget_in_python(op)
        reset = ctypes.PyDLL(torch._C.__file__)[_RESET]
        reset.argtypes, reset.restype = [ctypes.c_void_p], None
        for offset, is_pointer in reversed(self._objects):
            reset(ctypes.c_void_p.from_address(base + offset) if is_pointer else base + offset)
        self.are_withdrawn = True
        _active.remove(self)


def _load_address(path: Path) -> int | None:
    """None if the library is not loaded."""
    with suppress(OSError):
        # A handle points to the library's `link_map`, which starts with that address.
        handle = ctypes.CDLL(str(path), mode=os.RTLD_NOLOAD)._handle
        return ctypes.c_size_t.from_address(handle).value
    return None


def _op_names() -> set[str]:
    return set(torch._C._dispatch_get_all_op_names())


def _forget_in_python(op: str) -> None:
    """`torch.ops` keeps handles that are about to dangle. Whoever holds one gets the new op."""
    namespace, _, name = op.partition(".")[0].partition("::")
    ops = getattr(torch.ops, namespace)
    if (packet := vars(ops).pop(name, None)) is None:
        return
    ops._dir.remove(name)
    packet._op = partial(_call_present, ops, name)
    for key in packet._dir:
        overload = vars(packet)[key]
        overload._op = partial(_call_present, ops, f"{name}.{key}")
        overload._op_dk = partial(_call_present, ops, f"{name}.{key}._op_dk")
        vars(overload).pop("_handle", None)


def _call_present(ops: Any, path: str, /, *arguments: Any, **keywords: Any) -> Any:
    return attrgetter(path)(ops)(*arguments, **keywords)
