"""Composable validators of TOML and JSON values. Each also describes itself as a JSON Schema."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from kernel_kiln.project.config_file import Key, bad_value, shown
from kernel_kiln.project.limits import MAX_ENTRIES, MAX_NAME
from kernel_kiln.util import Diagnostic

Schema = Mapping[str, Any]
# Yields every error in a value, which lies at the given key.
Rule = Callable[[Any, Key], Iterator[Diagnostic]]


class Validator(NamedTuple):
    """A rule, and the same rule as a JSON Schema, which may accept more but never less."""

    errors: Rule
    schema: Schema

    def about(self, description: str) -> "Validator":
        return Validator(self.errors, {"description": description, **self.schema})

    def with_rule(self, rule: Rule, **keywords: Any) -> "Validator":
        """`keywords` say the same in JSON Schema, as far as it can."""
        schema = {**self.schema, **keywords}
        return Validator(lambda *place: chain(self.errors(*place), rule(*place)), schema)


def as_table(value: Any) -> dict[str, Any]:
    """For looking into a document that has not been validated."""
    return value if isinstance(value, dict) else {}


def closest(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    by_case = {choice.lower(): choice for choice in choices}
    word = word[:256].lower()
    # To difflib, `cpu` is as near to `cpp-xpu` as it is to `cpp-cpu`.
    holding = [choice for choice in by_case if word in choice.split("-")]
    close = holding if len(holding) == 1 else difflib.get_close_matches(word, by_case, n=1)
    return by_case[close[0]] if close else None


def _spelling_hint(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = closest(word, known)
    return f"did you mean {close!r}?" if close else f"use one of: {', '.join(known)}"


def satisfying(is_valid: Callable[[Any], bool], expected: str, **schema: Any) -> Validator:
    def errors(value: Any, key: Key) -> Iterator[Diagnostic]:
        if not is_valid(value):
            yield bad_value(key, f"expected {expected}; found {shown(value)}")

    return Validator(errors, schema)


WHOLE_NUMBER = satisfying(
    lambda value: type(value) is int and 0 <= value < 2**63,
    "a whole number, 0 or more, without quotes",
    type="integer",
    minimum=0,
)


def matching(pattern: str, expected: str) -> Validator:
    """A pattern for `build.toml` must be valid in JavaScript too, so it cannot be verbose."""

    def errors(value: Any, key: Key) -> Iterator[Diagnostic]:
        if not isinstance(value, str):
            yield bad_value(key, f"expected {expected}, in quotes; found {shown(value)}")
        elif not re.fullmatch(pattern, value):
            yield bad_value(key, f"expected {expected}; found {shown(value)}")

    anchored = f"^(?:{pattern})$"
    # Outside ASCII these classes differ between the two languages, so there any text passes.
    if any(shorthand in pattern.lower() for shorthand in (r"\d", r"\s", r"\w")):
        anchored += r"|[^\x00-\x7f]"
    return Validator(errors, {"type": "string", "pattern": anchored})


def one_of(*choices: str) -> Validator:
    known = frozenset(choices)

    def errors(value: Any, key: Key) -> Iterator[Diagnostic]:
        if not isinstance(value, str) or value not in known:
            hint = _spelling_hint(str(value), choices)
            yield bad_value(key, f"{shown(value)} is not known; {hint}")

    return Validator(errors, {"type": "string", "enum": list(choices)})


def array(item: Validator, most: int = MAX_ENTRIES, *, if_empty: str = "") -> Validator:
    """`if_empty` is the error for an empty array, where that is one."""

    def errors(value: Any, key: Key) -> Iterator[Diagnostic]:
        if not isinstance(value, list):
            yield bad_value(key, f"expected an array, in [brackets]; found {shown(value)}")
        elif len(value) > most:
            yield bad_value(key, f"has {len(value):,} entries, and Kiln takes at most {most:,}")
        elif if_empty and not value:
            yield bad_value(key, if_empty)
        else:
            for index, element in enumerate(value):
                yield from item.errors(element, (*key, index))

    schema = {"type": "array", "items": item.schema, "maxItems": most}
    return Validator(errors, {**schema, "minItems": 1} if if_empty else schema)


def table(fields: Mapping[str, Validator], required: Iterable[str] = ()) -> Validator:
    def errors(value: Any, key: Key) -> Iterator[Diagnostic]:
        if not isinstance(value, dict):
            yield bad_value(key, f"expected a table; found {shown(value)}")
            return
        for name in required:
            if name not in value:
                yield Diagnostic("missing-key", "this key is required; add it", key=(*key, name))
        for name, entry in value.items():
            if name in fields:
                yield from fields[name].errors(entry, (*key, name))
            else:
                hint = _spelling_hint(name, fields)
                yield Diagnostic("unknown-key", "unknown key", hint=hint, key=(*key, name))

    properties = {name: field.schema for name, field in fields.items()}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return Validator(errors, {**schema, "required": list(required)} if required else schema)


def named(item: Validator) -> Validator:
    """A table whose keys the author chooses."""

    def errors(value: Any, key: Key) -> Iterator[Diagnostic]:
        if not isinstance(value, dict):
            yield bad_value(key, f"expected a table; found {shown(value)}")
        elif len(value) > MAX_ENTRIES:
            yield bad_value(key, f"has {len(value):,} tables; Kiln takes at most {MAX_ENTRIES:,}")
        else:
            for name, entry in value.items():
                if len(name) > MAX_NAME or not name.isprintable():
                    yield bad_value((*key, name), f"use at most {MAX_NAME} printable characters")
                yield from item.errors(entry, (*key, name))

    return Validator(errors, {"type": "object", "additionalProperties": item.schema})
