"""Two-part versions, as Torch and CUDA bounds use them."""

import re
from typing import NamedTuple

# What any release of kernel-builder reads: numbers between dots, each as Rust parses one, with
# spaces around the whole. Nix compares no more than nine digits. nix/versions.nix has a copy.
_NUMBER = r"\+?0*([1-9][0-9]{0,8}|0)"
DECLARED = rf"[ \t\r\n]*{_NUMBER}(?:\.{_NUMBER}(?:\.\+?[0-9]+)*)?[ \t\r\n]*"


class Version(NamedTuple):
    major: int
    minor: int

    @classmethod
    def leading(cls, text: str) -> "Version":
        """Read the first two numbers of `text`, such as `2.11.0+cu130`."""
        match = re.match(r"(\d+)\.(\d+)", text)
        if not match:
            raise ValueError(f"{text!r} is not a version")
        return cls(int(match[1]), int(match[2]))

    @classmethod
    def declared(cls, text: str) -> "Version":
        """Read a version of `build.toml`: `13` is 13.0, and `2.9.1` is the release 2.9."""
        match = re.fullmatch(DECLARED, text)
        if not match:
            raise ValueError(f"{text!r} is not a version")
        return cls(int(match[1]), int(match[2] or 0))

    @property
    def digits(self) -> str:
        return f"{self.major}{self.minor}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Bounds(NamedTuple):
    """An inclusive range; either end may be open."""

    lowest: Version | None = None
    highest: Version | None = None

    def admits(self, version: Version) -> bool:
        return (self.lowest or version) <= version <= (self.highest or version)

    def __str__(self) -> str:
        if self.lowest and self.highest:
            return f"{self.lowest} to {self.highest}"
        return f"{self.lowest} or later" if self.lowest else f"{self.highest} or earlier"
