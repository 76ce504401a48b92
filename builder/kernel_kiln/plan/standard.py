"""Raise a section's `-std` where the installed Torch's headers would refuse it."""

import re
from pathlib import Path

from kernel_kiln.toolchain.torch import Torch

# The number follows in the same word, or is the next one.
_STANDARD = re.compile(r"(?P<flag>(?:.*[=,])?--?std=|)(?P<dialect>(?:c|gnu)\+\+)(?P<year>\w\w)")
_YEARS = {"98": 1998, "0x": 2011, "1y": 2014, "1z": 2017, "2a": 2020, "2b": 2023, "2c": 2026}


def with_torchs_standard(
    flags: list[str], torch: Torch | None, root: Path, source: str, includes: list[str]
) -> tuple[list[str], list[str]]:
    """Return the flags, and a note for each that changed. A source without Torch keeps its own."""
    raised, notes = [], []
    for flag in flags:
        match = _STANDARD.fullmatch(flag)
        is_too_old = match and torch and _year(match["year"]) < 2000 + torch.lowest_standard
        if match and torch and is_too_old and _uses_torch(root, source, includes):
            raised.append(f"{match['flag']}{match['dialect']}{torch.lowest_standard}")
            notes.append(
                f"Torch {torch.version} needs C++{torch.lowest_standard}, so the sources that "
                f"include it get {raised[-1]} in place of {flag}"
            )
        else:
            raised.append(flag)
    return raised, notes


def _year(name: str) -> int:
    return _YEARS.get(name) or (2000 + int(name) if name.isdigit() else 9999)


def _uses_torch(root: Path, source: str, includes: list[str]) -> bool:
    from kernel_kiln.cxx.includes import SourceText

    # Under Nix, a section does not see the sources of the others.
    if not (root / source).is_file():
        return False
    headers = SourceText(root, source, includes).foreign
    return any(header.startswith(("ATen/", "c10/", "torch/")) for header in headers)
