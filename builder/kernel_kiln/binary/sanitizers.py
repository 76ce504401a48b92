"""Which sanitizers a library was linked with."""

import re
from typing import NamedTuple

# gcc's and clang's names for their runtimes.
_RUNTIME = re.compile(r"lib(?:clang_rt\.)?(?P<kind>a|hwa|l|t|ub)san(?:[_-][\w-]+)?\.so[.\d]*")


class Sanitizer(NamedTuple):
    soname: str
    # As in `asan`.
    name: str

    @property
    def must_come_first(self) -> bool:
        """All but one replace malloc, so they cannot be loaded into a running process."""
        return self.name != "ubsan"


def sanitizers_among(needed: list[str]) -> list[Sanitizer]:
    return [Sanitizer(m[0], f"{m['kind']}san") for m in map(_RUNTIME.fullmatch, needed) if m]
