"""Composable checks of TOML values. Each yields every fault that it finds."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kernel_kiln.project.faults import Fault, Key, shown
from kernel_kiln.project.limits import MAX_ENTRIES, MAX_NAME

Check = Callable[[Any, Key], Iterator[Fault]]


def as_table(value: Any) -> dict[str, Any]:
    """For looking into a document that has not been checked."""
    return value if isinstance(value, dict) else {}


def closest(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    by_case = {choice.lower(): choice for choice in choices}
    word = word[:256].lower()
    # `cpu` is as like `cpp-xpu` as it is like `cpp-cpu`.
    holding = [choice for choice in by_case if word in choice.split("-")]
    close = holding if len(holding) == 1 else difflib.get_close_matches(word, by_case, n=1)
    return by_case[close[0]] if close else None


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return a hint that names the nearest valid spelling, or all of them."""
    known = sorted(choices)
    close = closest(word, known)
    return f"did you mean {close!r}?" if close else f"use one of: {', '.join(known)}"


def matching(pattern: str, expected: str) -> Check:
    def check(value: Any, key: Key) -> Iterator[Fault]:
        if not isinstance(value, str):
            yield Fault(key, f"expected {expected}, in quotes; found {shown(value)}")
        elif not re.fullmatch(pattern, value):
            yield Fault(key, f"expected {expected}; found {shown(value)}")

    return check


def one_of(*choices: str) -> Check:
    known = frozenset(choices)

    def check(value: Any, key: Key) -> Iterator[Fault]:
        if not isinstance(value, str) or value not in known:
            hint = nearest(str(value), choices) if choices else "remove it"
            yield Fault(key, f"{shown(value)} is not known; {hint}")

    return check


def whole_number(value: Any, key: Key) -> Iterator[Fault]:
    if type(value) is not int or not 0 <= value < 2**63:
        expected = "a whole number, 0 or more, without quotes"
        yield Fault(key, f"expected {expected}; found {shown(value)}")


def array(item: Check, most: int = MAX_ENTRIES) -> Check:
    def check(value: Any, key: Key) -> Iterator[Fault]:
        if not isinstance(value, list):
            yield Fault(key, f"expected an array, in [brackets]; found {shown(value)}")
        elif len(value) > most:
            yield Fault(key, f"has {len(value):,} entries, and Kiln takes at most {most:,}")
        else:
            for index, element in enumerate(value):
                yield from item(element, (*key, index))

    return check


def table(fields: Mapping[str, Check], required: Iterable[str] = ()) -> Check:
    def check(value: Any, key: Key) -> Iterator[Fault]:
        if not isinstance(value, dict):
            yield Fault(key, f"expected a table; found {shown(value)}")
            return
        for name in required:
            if name not in value:
                yield Fault((*key, name), "this key is required; add it")
        for name, entry in value.items():
            if name in fields:
                yield from fields[name](entry, (*key, name))
            else:
                yield Fault((*key, name), f"unknown key; {nearest(name, fields)}")

    return check


def named(item: Check) -> Check:
    """A table whose keys the author chooses."""

    def check(value: Any, key: Key) -> Iterator[Fault]:
        if not isinstance(value, dict):
            yield Fault(key, f"expected a table; found {shown(value)}")
        elif len(value) > MAX_ENTRIES:
            yield Fault(key, f"has {len(value):,} tables, and Kiln takes at most {MAX_ENTRIES:,}")
        else:
            for name, entry in value.items():
                if len(name) > MAX_NAME or not name.isprintable():
                    yield Fault((*key, name), f"use at most {MAX_NAME} printable characters")
                yield from item(entry, (*key, name))

    return check
