"""Read variants' names, and choose among them as `kernels` does.

A test compares this with the real loader. Wheels hold a copy of this file, so it imports only from
the standard library, and runs on Python 3.9.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

# The loader's order of preference. The last two have nothing compiled.
STABLE_ABI, TORCH, TVM_FFI, SDK, NOARCH, PLAIN_SDK = range(6)
_KINDS = {"torch-stable-abi": STABLE_ABI, "torch": TORCH, "tvm-ffi": TVM_FFI, "sdk": SDK}
_SYSTEM = r"-(?P<machine>[^-]+)-(?P<os>[^-]+)"
_FORMS = (
    # As in torch213-cxx11-cu130-x86_64-linux. ROCm 7.14 alone has a minor version of two digits.
    r"""(?P<kind>torch-stable-abi|torch|tvm-ffi) (?P<major>\d) (?P<minor>\d+)
        (?:-cxx(?P<abi>11|98))? -(?P<backend>cpu|metal|neuron|tpu|(?:cu|rocm|xpu|cann)(?=\d))
        (?:(?P<toolkit_major>(?<=rocm)7(?=14-)|\d+) (?P<toolkit_minor>\d+))?"""
    + _SYSTEM,
    # As in torch-2.13-cuda-13.0-cpython-3.9-abi3-x86_64-linux.
    r"""(?P<kind>torch-stable-abi|torch|tvm-ffi|sdk) (?:-(?P<major>\d+)\.(?P<minor>\d+))?
        (?:-cxx(?P<abi>11|98))? (?:-(?P<backend>cpu|metal|neuron|tpu|cuda|rocm|xpu|cann))?
        (?:-(?P<toolkit_major>\d+)\.(?P<toolkit_minor>\d+))?
        -cpython-(?P<python_major>\d+)\.(?P<python_minor>\d+)-(?P<python_abi>abi3t?)"""
    + _SYSTEM,
)
_UNCOMPILED = (
    r"(?P<kind>torch|mlx|sdk)-(?P<backend>cann|cpu|cuda|metal|neuron|rocm|tpu|xpu|universal)"
)
_WITH_TOOLKIT = ("cuda", "rocm", "xpu", "cann")


class Name(NamedTuple):
    """What a variant's name says. None stands for any."""

    kind: int
    backend: str | None = None
    version: tuple[int, int] | None = None
    cxx11_abi: bool | None = None
    toolkit: tuple[int, int] | None = None
    system: tuple[str, str] | None = None
    python: tuple[int, int] = (3, 9)
    for_free_threading: bool = False

    @property
    def is_compiled(self) -> bool:
        return self.system is not None

    @property
    def rank(self) -> tuple[int, ...]:
        """Of two that it can load, the loader takes the lower."""
        major, minor = self.version if self.kind == STABLE_ABI and self.version else (0, 0)
        toolkit = -self.toolkit[1] if self.toolkit else self.backend is None
        python = (self.for_free_threading, -self.python[0], -self.python[1])
        return (self.kind, -major, -minor, self.cxx11_abi is not None, toolkit, *python)


class Environment(NamedTuple):
    """What the loader goes by. A version is None if that is not installed."""

    backend: str
    toolkit: tuple[int, int] | None
    torch: tuple[int, int] | None
    system: tuple[str, str]
    python: tuple[int, int]
    cxx11_abi: bool | None = True
    tvm_ffi: tuple[int, int] | None = None
    is_free_threaded: bool = False


def read(name: str) -> Name | None:
    """None for a name that the loader never takes."""
    if name == "sdk":
        return Name(PLAIN_SDK)
    if name != "sdk-universal" and (plain := re.fullmatch(_UNCOMPILED, name)):
        backend = None if plain["backend"] == "universal" else plain["backend"]
        return Name(PLAIN_SDK if plain["kind"] == "sdk" else NOARCH, backend)
    match = re.fullmatch(_FORMS[0], name, re.VERBOSE) or re.fullmatch(_FORMS[1], name, re.VERBOSE)
    if not match:
        return None
    parts = match.groupdict()

    def version(prefix: str) -> tuple[int, int] | None:
        major, minor = parts.get(f"{prefix}major"), parts.get(f"{prefix}minor")
        return (int(major), int(minor)) if major and minor else None

    found = Name(
        kind=_KINDS[parts["kind"]],
        backend="cuda" if parts["backend"] == "cu" else parts["backend"],
        version=version(""),
        cxx11_abi=parts["abi"] == "11" if parts["abi"] else None,
        toolkit=version("toolkit_"),
        system=(parts["machine"], parts["os"]),
        python=version("python_") or (3, 9),
        for_free_threading=parts.get("python_abi") == "abi3t",
    )
    is_whole = found.version is None if found.kind == SDK else found.version and found.backend
    is_valid = (
        (found.kind == TORCH or found.cxx11_abi is None)
        and (found.backend in _WITH_TOOLKIT) == bool(found.toolkit)
        and (found.python >= (3, 15) or not found.for_free_threading)
    )
    return found if is_whole and is_valid else None


def why_refused(name: Name, here: Environment) -> str | None:
    """What the variant is for, if that keeps it from loading here."""
    if name.system not in (None, here.system):
        return " ".join(name.system or ())
    if name.backend not in (None, here.backend):
        return name.backend
    if name.is_compiled and here.is_free_threaded and not name.for_free_threading:
        return "a Python with the GIL"
    if name.is_compiled and here.python < name.python:
        return f"Python {_dotted(name.python)} or later"
    if name.kind == TORCH and name.version != here.torch:
        return f"Torch {_dotted(name.version)}"
    if name.cxx11_abi not in (None, here.cxx11_abi):
        return "a Torch with the other C++ ABI"
    if name.kind == STABLE_ABI and name.version and (here.torch or (0, 0)) < name.version:
        return f"Torch {_dotted(name.version)} or later"
    if name.kind == TVM_FFI and name.version != here.tvm_ffi:
        return f"tvm-ffi {_dotted(name.version)}"
    if name.toolkit and name.toolkit != here.toolkit:
        if name.backend not in ("cuda", "rocm"):
            return f"{name.backend} {_dotted(name.toolkit)}"
        if not name.toolkit < (here.toolkit or (0, 0)) < (name.toolkit[0] + 1, 0):
            return f"{name.backend} {_dotted(name.toolkit)} or a later {name.toolkit[0]}.x"
    return None


def choose(names: Iterable[str], here: Environment) -> str | None:
    readable = {text: name for text in names if (name := read(text))}
    fitting = [text for text in readable if not why_refused(readable[text], here)]
    return min(fitting, key=lambda text: readable[text].rank, default=None)


def _dotted(version: tuple[int, int] | None) -> str:
    return ".".join(map(str, version or ()))
