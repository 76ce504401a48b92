"""Two-part versions, as Torch and CUDA bounds use them."""

import re
from typing import NamedTuple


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
