"""The phrases that the checks of sources and of symbols share."""

from collections.abc import Iterable

from kernel_kiln.util import Diagnostic, plural


def definitions_found(found: int, expected: int) -> str:
    return f"{found} of {plural(expected, 'definition')} found"


def listing(title: str, problems: Iterable[Diagnostic]) -> str:
    errors_first = sorted(problems, key=lambda problem: not problem.is_error)
    return "\n  ".join([title, *(problem.labelled() for problem in errors_first)])
