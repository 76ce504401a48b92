"""Audit a library that claims to run on one release of Torch and all later ones."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from kernel_kiln.binary.elf import LibraryInfo
from kernel_kiln.binary.symbols import show_symbols
from kernel_kiln.cxx.lexer import without_comments
from kernel_kiln.toolchain.torch import optional_torch
from kernel_kiln.util import Diagnostic, Version, some_of

# A mangled name in one of Torch's C++ namespaces.
_TORCH_CXX = re.compile(
    r"""_Z (?:T[A-Z] | GV)? Z?    # Or its vtable, type information, guard or local static.
        N [rVKRO]*                # A nested name, and a method's qualifiers.
        (?:2at | 3c10 | 6caffe2 | 5torch(?!6stable|10headeronly))""",
    re.VERBOSE,
)
# A C function of Torch's. Those of XPU and MPS are left out: other builds lack their headers.
_SHIM = re.compile(r"(?:aoti_)?torch_(?!xpu_|mps_)\w+")
_SHIM_FOLDERS = ("stable/c", "inductor/aoti_torch/c", "inductor/aoti_torch/generated")
_UNGUARDED = Version(0, 0)
_OLDEST_KNOWN = Version(2, 7)


def stable_abi_findings(library: LibraryInfo, target: Version) -> Iterator[Diagnostic]:
    if unstable := [name for name in library.imports if _TORCH_CXX.match(name)]:
        message = f"uses {show_symbols(unstable)}, outside Torch's stable ABI"
        hint = "keep to torch/csrc/stable and torch/headeronly, or remove stable-abi"
        yield Diagnostic("stable-abi", message, hint=hint)
    torch = optional_torch()
    if not torch or torch.version < target:
        message = f"its calls of Torch's C functions were not checked: that needs Torch {target}+"
        yield Diagnostic("stable-abi", message, is_error=False)
        return
    if target < _OLDEST_KNOWN:
        message = f"its calls of Torch's C functions were checked only against {_OLDEST_KNOWN}"
        yield Diagnostic("stable-abi", message, is_error=False)
    added = _shim_versions(torch.include / "torch/csrc")
    newer = []
    for name in sorted(filter(_SHIM.fullmatch, library.imports)):
        if name not in added:
            newer.append(f"{name} (not in {torch.version})")
        elif added[name] > target:
            newer.append(f"{name} ({added[name]})")
    if newer:
        message = f"uses {some_of(newer)}, which Torch {target} lacks"
        yield Diagnostic("stable-abi", message, hint="raise stable-abi, or do without")


@cache
def _shim_versions(headers: Path) -> dict[str, Version]:
    """The release that added each C function, by the `#if` around it or by Kiln's list."""
    added: dict[str, Version] = {}
    for header in (path for folder in _SHIM_FOLDERS for path in (headers / folder).glob("*.h")):
        guards = [_UNGUARDED]
        for line in without_comments(header.read_text(errors="replace")).splitlines():
            if re.match(r"\s*#\s*if", line):
                guard = re.search(r"TORCH_FEATURE_VERSION >= TORCH_VERSION_(\d+)_(\d+)", line)
                guards.append(Version(int(guard[1]), int(guard[2])) if guard else _UNGUARDED)
            elif re.match(r"\s*#\s*endif", line):
                guards.pop()
            for name in re.findall(rf"\b({_SHIM.pattern})\s*\(", line):
                added[name] = min(max(guards), added.get(name, max(guards)))
    unguarded = tomllib.loads(Path(__file__).with_name("torch-functions.toml").read_text())
    for release, names in unguarded.items():
        added |= {name: max(added[name], Version.leading(release)) for name in added.keys() & names}
    return added
