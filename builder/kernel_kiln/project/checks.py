"""Composable checks of TOML values. Each yields every fault that it finds."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Check = Callable[[Any, str], Iterator[str]]


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return a hint that names the nearest valid spelling, or all of them."""
    import difflib

    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(known)}"


def matching(pattern: str, expected: str) -> Check:
    def check(value: Any, key: str) -> Iterator[str]:
        if not isinstance(value, str):
            yield f"{key}: expected {expected}, in quotes; found {value!r}"
        elif not re.fullmatch(pattern, value):
            yield f"{key}: expected {expected}; found {value!r}"

    return check


def one_of(*choices: str) -> Check:
    def check(value: Any, key: str) -> Iterator[str]:
        if value not in choices:
            hint = nearest(str(value), choices) if choices else "remove it"
            yield f"{key}: {value!r} is not known; {hint}"

    return check


def whole_number(value: Any, key: str) -> Iterator[str]:
    if type(value) is not int or value < 0:
        yield f"{key}: expected a whole number, 0 or more, without quotes; found {value!r}"


def array(item: Check) -> Check:
    def check(value: Any, key: str) -> Iterator[str]:
        if not isinstance(value, list):
            yield f"{key}: expected an array, in [brackets]; found {value!r}"
            return
        for element in value:
            yield from item(element, key)

    return check


def table(fields: Mapping[str, Check], required: Iterable[str] = ()) -> Check:
    def check(value: Any, key: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield f"{key}: expected a table; found {value!r}"
            return
        prefix = f"{key}." if key else ""
        for name in required:
            if name not in value:
                yield f"{prefix}{name}: this key is required; add it"
        for name, entry in value.items():
            if name in fields:
                yield from fields[name](entry, prefix + name)
            else:
                yield f"{prefix}{name}: unknown key; {nearest(name, fields)}"

    return check
