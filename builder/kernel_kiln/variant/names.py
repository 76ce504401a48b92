"""Variant names, in the form that every release of `kernels` reads."""

import os
import re
from typing import NamedTuple

from kernel_kiln.backends.discover import Toolchain, backend_named
from kernel_kiln.platforms import BACKEND_TABLE
from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import Version

# The loader's order of preference, worst first.
_FRAMEWORKS = ("tvm-ffi", "torch", "torch-stable-abi")
_TVM_FFI, _TORCH, _STABLE_ABI = range(len(_FRAMEWORKS))
_BACKENDS_BY_TAG = {entry.tag: name for name, entry in BACKEND_TABLE.items()}
# The names that Kiln gives, such as torch211-cxx11-cu130-x86_64-linux.
_ARCH_NAME = re.compile(
    rf"""(?P<framework>{"|".join(_FRAMEWORKS)}) (?P<major>\d) (?P<minor>\d+) (?P<abi>-cxx\d\d)?
       - (?P<tag>{"|".join(_BACKENDS_BY_TAG)}) (?: (?P<toolkit_major>\d+) (?P<toolkit_minor>\d) )?
       - (?P<machine>\w+) -linux""",
    re.VERBOSE,
)
_NO_TOOLKIT = Version(0, 0)
# Every form that `kernels` reads, less the details after the backend.
_ANY_NAME = re.compile(
    r"(?:torch|mlx|sdk)-(?P<plain>cann|cpu|cuda|metal|neuron|rocm|tpu|xpu|universal)"
    r"|(?:torch-stable-abi|torch|tvm-ffi|sdk)(?:\d+|-\d+\.\d+)?(?:-cxx\d\d)?"
    r"-(?P<compiled>[a-z]+)[\w.-]*-(?:x86_64|aarch64)-(?:linux|darwin|windows)|sdk"
)


class Named(NamedTuple):
    # None for a variant for every backend.
    backend: str | None
    is_compiled: bool


class _Arch(NamedTuple):
    """Of two that it can load, the loader takes the greater."""

    framework: int
    version: Version
    is_untagged: bool
    toolkit: Version
    backend: str
    machine: str


def _read_arch(name: str) -> _Arch | None:
    if not (match := _ARCH_NAME.fullmatch(name)):
        return None
    return _Arch(
        framework=_FRAMEWORKS.index(match["framework"]),
        version=Version(int(match["major"]), int(match["minor"])),
        is_untagged=not match["abi"],
        toolkit=Version(int(match["toolkit_major"] or 0), int(match["toolkit_minor"] or 0)),
        backend=_BACKENDS_BY_TAG[match["tag"]],
        machine=match["machine"],
    )


def read_name(name: str) -> Named | None:
    """None for a name that the loader would skip."""
    match = _ANY_NAME.fullmatch(name)
    if not match:
        return None
    backend = match["plain"] or match["compiled"]
    special = {**_BACKENDS_BY_TAG, "cpython": None, "universal": None}
    return Named(special.get(backend, backend), bool(match["compiled"]))


def shadows(other: str, ours: str) -> bool:
    """Say whether some Torch that could load our variant would be given `other`."""
    theirs, own = _read_arch(other), _read_arch(ours)
    if not theirs or other == ours:
        return False
    if not own:
        return ours in (f"torch-{theirs.backend}", "torch-universal")
    if (theirs.backend, theirs.machine) != (own.backend, own.machine):
        return False
    if theirs.toolkit.major != own.toolkit.major:
        return False
    if (theirs.framework, theirs.version) == (own.framework, own.version):
        return theirs.toolkit > own.toolkit
    if own.framework == _TVM_FFI:
        return theirs.framework != _TVM_FFI
    is_newer = theirs.version > own.version
    return theirs.framework == _STABLE_ABI and is_newer == (own.framework == _STABLE_ABI)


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
    return f"{framework}-{tag}-{os.uname().machine}-linux"


def tvm_ffi_version(name: str) -> Version | None:
    arch = _read_arch(name)
    return arch.version if arch and arch.framework == _TVM_FFI else None


def outranks(other: str, ours: str, backend: str, torch: Torch | None) -> bool:
    """Say whether the loader, under `torch`, would pass over our variant for `other`."""
    theirs, own = _loadable(other, backend, torch), _read_arch(ours)
    if not theirs or other == ours:
        return False
    if own and own.framework == _TVM_FFI:
        return shadows(other, ours)
    if own and torch is None and theirs.framework != _STABLE_ABI:
        # Without a Torch to judge by, two ordinary variants may each serve their own.
        return False
    return theirs >= (_loadable(ours, backend, torch) or ())


def _loadable(name: str, backend: str, torch: Torch | None) -> _Arch | None:
    """None if the loader would not take it at all."""
    arch = _read_arch(name)
    if not arch or (arch.machine, arch.backend) != (os.uname().machine, backend):
        return None
    if not torch:
        return arch
    fits = {_TORCH: arch.version == torch.version, _STABLE_ABI: arch.version <= torch.version}
    newest = backend_named(backend).toolkit_of(torch) or _NO_TOOLKIT
    fits_toolkit = (newest.major, 0) <= arch.toolkit <= newest
    return arch if fits.get(arch.framework, True) and fits_toolkit else None
