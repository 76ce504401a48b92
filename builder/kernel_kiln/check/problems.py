"""What the checks report."""

from collections.abc import Sequence
from typing import NamedTuple

from kernel_kiln.check.signatures import Function
from kernel_kiln.util.console import plural


class Problem(NamedTuple):
    # The function or op.
    name: str
    text: str
    is_error: bool
    details: Sequence[str] = ()
    # For a missing function, how many overloads are declared.
    expected: int = 0

    def __str__(self) -> str:
        title = f"{'error' if self.is_error else 'warning'}: {self.name}: {self.text}"
        return "\n    ".join([title, *self.details])


def counted(found: int, expected: int) -> str:
    return f"{found} of {plural(expected, 'definition')} found"


def located(function: Function) -> str:
    return f"{function.signature} ({function.place})" if function.place else function.signature


def report(title: str, problems: Sequence[Problem]) -> str:
    ordered = sorted(problems, key=lambda problem: not problem.is_error)
    return "\n  ".join([title, *map(str, ordered)])
