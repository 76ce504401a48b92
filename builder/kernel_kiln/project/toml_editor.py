"""Change single keys of a TOML text, and leave every other character as it is."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import tomlkit
from tomlkit import items
from tomlkit.container import Container

Names = tuple[str, ...]
_Body = list[tuple[items.Key | None, items.Item]]


class _Place(NamedTuple):
    body: _Body
    at: int
    key: items.Key
    item: items.Item
    is_inline: bool


class TomlEditor:
    """tomlkit's mapping methods can add a key only at a table's end, so edit its item lists."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._missing_end = "" if text.endswith("\n") else self._newline
        self._document = tomlkit.parse(text + self._missing_end)
        self._appended = ""

    @property
    def text(self) -> str:
        return (self._document.as_string() + self._appended).removesuffix(self._missing_end)

    def replace(self, names: Names, *, name: str | None = None, value: Any = None) -> None:
        """A name with a dot moves the key to an inner table, without moving its line."""
        for body, at, key, item, _ in list(_find(self._document, names)):
            if name is not None:
                key = _renamed(key, name)
                if isinstance(item, items.Table):
                    item.display_name = None
            if value is not None:
                item, old = tomlkit.item(value), item.trivia
                new = item.trivia
                new.indent, new.trail = old.indent, old.trail
                new.comment_ws, new.comment = old.comment_ws, old.comment
            body[at] = (key, item)

    def replace_entry(self, names: Names, index: int, value: Any) -> None:
        array = next(_find(self._document, names)).item
        assert isinstance(array, items.Array)
        array[index] = value

    def insert(self, name: str, value: Any, *, beside: Names, before: bool = False) -> None:
        body, at, _, neighbour, is_inline = next(_find(self._document, beside))
        item = tomlkit.item(value)
        item.trivia.indent = neighbour.trivia.indent
        item.trivia.trail = "" if is_inline else self._newline
        entries: _Body = [(items.SingleKey(name, original=name), item)]
        if is_inline:
            entries.insert(before, (None, items.Whitespace(_inline_separator())))
        at += not before
        body[at:at] = entries

    def comment_out(self, names: Names) -> None:
        """An inline table can hold no comment, so there the key is removed."""
        body, at, key, item, is_inline = next(_find(self._document, names))
        trivia = item.trivia
        entry = f"{key.as_string()}{key.sep}{item.as_string()}{trivia.comment_ws}{trivia.comment}"
        comment = f"{trivia.indent}# " + entry.replace("\n", f"\n{trivia.indent}# ")
        body[at] = (None, items.Null() if is_inline else items.Whitespace(comment + trivia.trail))

    def append_table(self, names: Names, entries: dict[str, Any]) -> None:
        lines = ["", f"[{tomlkit.key(names).as_string()}]"]
        for name, value in entries.items():
            is_long = isinstance(value, list) and len(f"{name} = {value}") > 80
            item = tomlkit.item(value).multiline(True) if is_long else tomlkit.item(value)
            lines.append(f"{name} = {item.as_string()}")
        self._appended += "\n".join([*lines, ""]).replace("\n", self._newline)


def _inline_separator() -> str:
    """Older releases of tomlkit write the commas of an inline table by themselves."""
    table: Any = tomlkit.value("{a = 1, b = 2}")
    keeps_commas = any("," in item.as_string() for _, item in table.value.body)
    return ", " if keeps_commas else " "


def _find(container: Container, names: Names, is_inline: bool = False) -> Iterator[_Place]:
    """A table that is written in pieces has a place for each."""
    for at, (key, item) in enumerate(container.body):
        if key is None or key.key != names[0]:
            continue
        if len(names) == 1:
            yield _Place(container.body, at, key, item, is_inline)
        elif isinstance(item, items.AbstractTable):
            is_in_braces = is_inline or isinstance(item, items.InlineTable)
            yield from _find(item.value, names[1:], is_in_braces)


def _renamed(key: items.Key, name: str) -> items.Key:
    written = key.as_string()
    renamed = items.SingleKey(name, sep=key.sep, original=name + written[len(written.rstrip()) :])
    # tomlkit has no public way to make the first part of a dotted key.
    renamed._dotted = key.is_dotted()
    return renamed
