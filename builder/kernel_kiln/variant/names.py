"""Variant names, in the form that every release of `kernels` reads."""

import os
import re
from typing import NamedTuple

from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.discover import Toolchain
from kernel_kiln.toolchain.torch import Torch

_ARCH_NAME = r"torch(-stable-abi)?(\d)(\d+)(?:-cxx\d\d)?-(?:cpu|cu(\d+)(\d))-(\w+)-linux"

# Every form that `kernels` reads, less the details after the backend.
_ANY_NAME = re.compile(
    r"(?:torch|mlx|sdk)-(?P<plain>cann|cpu|cuda|metal|neuron|rocm|tpu|xpu|universal)"
    r"|(?:torch-stable-abi|torch|tvm-ffi|sdk)(?:\d+|-\d+\.\d+)?(?:-cxx\d\d)?"
    r"-(?P<compiled>[a-z]+)[\w.-]*-(?:x86_64|aarch64)-(?:linux|darwin|windows)|sdk"
)


class Named(NamedTuple):
    # None for a variant that serves every backend.
    backend: str | None
    is_compiled: bool


def read_name(name: str) -> Named | None:
    """None for a name that the loader would skip."""
    match = _ANY_NAME.fullmatch(name)
    if not match:
        return None
    backend = match["plain"] or match["compiled"]
    special = {"cu": "cuda", "cpython": None, "universal": None}
    return Named(special.get(backend, backend), bool(match["compiled"]))


def shadows(other: str, ours: str) -> bool:
    """Say whether some Torch that could load our variant would be given `other`."""
    theirs, own = (re.fullmatch(_ARCH_NAME, name) for name in (other, ours))
    if not theirs or other == ours:
        return False
    if not own:
        return ours in ("torch-cuda" if theirs[4] else "torch-cpu", "torch-universal")
    if (theirs[4], theirs[6]) != (own[4], own[6]):
        return False
    their_torch, own_torch = ((int(match[2]), int(match[3])) for match in (theirs, own))
    if (theirs[1], their_torch) == (own[1], own_torch):
        return int(theirs[5] or 0) > int(own[5] or 0)
    return bool(theirs[1]) and (their_torch > own_torch if own[1] else their_torch <= own_torch)


def noarch_name(project: Project, backend: str) -> str:
    return f"{project.framework.removesuffix('-noarch')}-{backend}"


def arch_name(project: Project, toolchain: Toolchain) -> str:
    torch = toolchain.torch
    if stable_abi := project.stable_abi.get(toolchain.backend):
        framework = f"torch-stable-abi{stable_abi.digits}"
    else:
        framework = f"torch{torch.version.digits}-{'cxx11' if torch.cxx11_abi else 'cxx98'}"
    backend = "cpu"
    if toolchain.cuda and torch.cuda:
        # The loader refuses a minor version above Torch's, although such a build runs.
        backend = f"cu{min(toolchain.cuda.version, torch.cuda).digits}"
    return f"{framework}-{backend}-{os.uname().machine}-linux"


def outranks(other: str, ours: str, backend: str, torch: Torch | None) -> bool:
    """Say whether the loader, under `torch`, would pass over our variant for `other`."""
    theirs = _rank(other, backend, torch)
    if torch is None and theirs and not theirs[0] and re.fullmatch(_ARCH_NAME, ours):
        # Without a Torch to judge by, two ordinary variants may each serve their own.
        return False
    return other != ours and theirs is not None and theirs >= (_rank(ours, backend, torch) or ())


def _rank(name: str, backend: str, torch: Torch | None) -> tuple[int, ...] | None:
    """The loader's preference for an arch variant, or None if it would not take it at all."""
    match = re.fullmatch(_ARCH_NAME, name)
    if not match or match[6] != os.uname().machine or backend != ("cuda" if match[4] else "cpu"):
        return None
    stable, version = bool(match[1]), (int(match[2]), int(match[3]))
    cuda = (int(match[4] or 0), int(match[5] or 0))
    if torch and (version > torch.version or (not stable and version != torch.version)):
        return None
    if torch and match[4] and not (torch.cuda and (torch.cuda.major, 0) <= cuda <= torch.cuda):
        return None
    return (stable, *version, "-cxx" not in name, *cuda)
