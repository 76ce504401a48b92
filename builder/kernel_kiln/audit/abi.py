"""Audits of the two stable ABIs: Python's and Torch's."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from abi3info import DATAS, FUNCTIONS  # type: ignore[import-untyped]

from kernel_kiln.audit.findings import Finding
from kernel_kiln.binary.elf import Library, show_symbols
from kernel_kiln.toolchain.torch import optional_torch
from kernel_kiln.util.console import some_of
from kernel_kiln.util.versions import Version

# A name in one of Torch's namespaces, or the vtable, type information or guard of one.
_TORCH_CXX = re.compile(
    r"_Z(?:T[A-Z]|GV)?Z?N[rVKRO]*(?:2at|3c10|6caffe2|5torch(?!6stable|10headeronly))"
)
# Only their own builds of Torch have the headers of other devices' shims.
_SHIM = re.compile(r"(?:aoti_)?torch_(?!xpu_|mps_)\w+")
_SHIM_FOLDERS = ("stable/c", "inductor/aoti_torch/c", "inductor/aoti_torch/generated")
_UNGUARDED = Version(0, 0)


def python_abi(library: Library, oldest: Version) -> Iterator[Finding]:
    added = {
        symbol.name: Version(item.added.major, item.added.minor)
        for table in (FUNCTIONS, DATAS)
        for symbol, item in table.items()
    }
    used = sorted(name for name in library.imports if re.match(r"_?Py[A-Z_]", name))
    if unstable := [name for name in used if name not in added]:
        yield Finding(
            "abi3",
            library.place,
            f"uses {some_of(unstable)}, outside Python's stable ABI; "
            "register ops with TORCH_LIBRARY, without pybind11",
        )
    if newer := [f"{name} ({added[name]})" for name in used if added.get(name, oldest) > oldest]:
        text = f"uses {some_of(newer)}, which Python {oldest} lacks; keep to its limited API"
        yield Finding("abi3", library.place, text)


def torch_abi(library: Library, target: Version) -> Iterator[Finding]:
    if unstable := [name for name in library.imports if _TORCH_CXX.match(name)]:
        yield Finding(
            "stable abi",
            library.place,
            f"uses {show_symbols(unstable)}, outside Torch's stable ABI; "
            "keep to torch/csrc/stable and torch/headeronly, or remove stable-abi",
        )
    shims = sorted(filter(_SHIM.fullmatch, library.imports))
    torch = optional_torch()
    if not torch or torch.version < target:
        text = f"the age of its Torch functions was not checked: that takes Torch {target} or later"
        yield Finding("stable abi", library.place, text, is_fault=False)
        return
    added = _shim_versions(torch.include / "torch/csrc")
    newer = [
        f"{name} ({added.get(name, f'not in {torch.version}')})"
        for name in shims
        if name not in added or added[name] > target
    ]
    if newer:
        text = f"uses {some_of(newer)}, which Torch {target} lacks; raise stable-abi, or do without"
        yield Finding("stable abi", library.place, text)


@cache
def _shim_versions(headers: Path) -> dict[str, Version]:
    """Torch guards each function that is younger than its stable ABI with the release's number."""
    added: dict[str, Version] = {}
    for header in (path for folder in _SHIM_FOLDERS for path in (headers / folder).glob("*.h")):
        guards = [_UNGUARDED]
        text = re.sub(r"(?s)//[^\n]*|/\*.*?\*/|\\\n", "", header.read_text(errors="replace"))
        for line in text.splitlines():
            if re.match(r"\s*#\s*if", line):
                guard = re.search(r"TORCH_FEATURE_VERSION >= TORCH_VERSION_(\d+)_(\d+)", line)
                guards.append(Version(int(guard[1]), int(guard[2])) if guard else _UNGUARDED)
            elif re.match(r"\s*#\s*endif", line):
                guards.pop()
            for name in re.findall(rf"\b({_SHIM.pattern})\s*\(", line):
                added[name] = min(max(guards), added.get(name, max(guards)))
    return added
