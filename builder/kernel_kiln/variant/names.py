"""Name variants in the form that every `kernels` reads, and say which name hides which."""

import os
import sys

from kernel_kiln.backends.discover import Toolchain, backend_named
from kernel_kiln.platforms import BACKEND_TABLE
from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import Version
from kernel_kiln.variant import choice


def noarch_name(project: Project, backend: str) -> str:
    return f"{project.framework.removesuffix('-noarch')}-{backend}"


def arch_name(project: Project, toolchain: Toolchain) -> str:
    torch, backend = toolchain.torch, toolchain.backend
    if toolchain.tvm_ffi:
        framework = f"tvm-ffi{toolchain.tvm_ffi.version.digits}"
    elif stable_abi := project.stable_abi.get(backend.name):
        framework = f"torch-stable-abi{stable_abi.digits}"
    else:
        assert torch is not None
        framework = f"torch{torch.version.digits}-{'cxx11' if torch.cxx11_abi else 'cxx98'}"
    tag = BACKEND_TABLE[backend.name].tag
    if device := toolchain.device:
        # The loader refuses a minor version above Torch's, although such a build runs.
        of_torch = backend.toolkit_of(torch) if torch else None
        tag += min(device.version, of_torch or device.version).digits
    return f"{framework}-{tag}-{toolchain.cxx.machine}-linux"


def read_name(name: str) -> choice.Name | None:
    """None for a name that the loader would skip."""
    return choice.read(name)


def tvm_ffi_version(name: str) -> Version | None:
    found = choice.read(name)
    is_tvm_ffi = found is not None and found.kind == choice.TVM_FFI
    return Version(*found.version) if found and found.version and is_tvm_ffi else None


def shadows(other: str, ours: str) -> bool:
    """Say whether some environment that could load our variant would be given `other`."""
    theirs, own = choice.read(other), choice.read(ours)
    if not (theirs and own) or other == ours:
        return False
    here = _most_welcoming(theirs, own)
    return not any(choice.why_refused(n, here) for n in (theirs, own)) and theirs.rank <= own.rank


def is_sibling(other: str, ours: str) -> bool:
    """Whether the two differ only in their toolkit or Python, as two jobs' builds may."""
    theirs, own = choice.read(other), choice.read(ours)
    if not (theirs and own) or theirs == own:
        return False
    return (theirs.kind, theirs.backend, theirs.version, theirs.cxx11_abi) == own[:4]


def outranks(other: str, ours: str, backend: str, torch: Torch | None) -> bool:
    """Say whether the loader, under `torch`, would pass over our variant for `other`."""
    theirs, own = choice.read(other), choice.read(ours)
    if not (theirs and theirs.is_compiled) or other == ours:
        return False
    here = _most_welcoming(theirs, own or theirs)._replace(backend=backend, system=_this_system())
    if torch:
        toolkit = backend_named(backend).toolkit_of(torch) if backend in BACKEND_TABLE else None
        here = here._replace(torch=torch.version, cxx11_abi=torch.cxx11_abi, toolkit=toolkit)
        here = here._replace(python=sys.version_info[:2])
    if choice.why_refused(theirs, here):
        return False
    # A tvm-ffi kernel has no noarch name that the loader reads.
    if own is None:
        return True
    if own.kind == choice.TVM_FFI:
        return shadows(other, ours)
    if own.is_compiled and torch is None and theirs.kind != choice.STABLE_ABI:
        # Without a Torch to judge by, two ordinary variants may each serve their own.
        return False
    return bool(choice.why_refused(own, here)) or theirs.rank <= own.rank


def _most_welcoming(*names: choice.Name) -> choice.Environment:
    """The environment that loads all of these, if any does."""

    def newest(*kinds: int) -> tuple[int, int] | None:
        return max((n.version for n in names if n.version and n.kind in kinds), default=None)

    return choice.Environment(
        backend=next((name.backend for name in names if name.backend), "cpu"),
        toolkit=max((name.toolkit for name in names if name.toolkit), default=None),
        torch=newest(choice.TORCH, choice.STABLE_ABI),
        system=next((name.system for name in names if name.system), _this_system()),
        python=max(name.python for name in names),
        cxx11_abi=all(name.cxx11_abi is not False for name in names),
        tvm_ffi=newest(choice.TVM_FFI),
    )


def _this_system() -> tuple[str, str]:
    return os.uname().machine, "linux"
