"""The errors in a `build.toml`, and the one report that lists them."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from kernel_kiln.project.limits import MAX_ERRORS
from kernel_kiln.util import Diagnostic, KilnError

# The path to a value: the names of tables, and indices in arrays.
Key = tuple[str | int, ...]


class ConfigError(KilnError):
    """Lists the errors in a `build.toml`, each with its line and its key."""

    def __init__(self, path: Path, text: str, errors: list[Diagnostic]) -> None:
        from kernel_kiln.project.key_lines import key_lines

        lines = key_lines(text)
        self.entries = [(_line_of(e.key, lines), _with_key(e)) for e in errors[:MAX_ERRORS]]
        self.entries.sort(key=lambda entry: entry[0])
        if len(errors) == 1:
            line, error = self.entries[0]
            message = f"{path}:{line}: {error}"
        else:
            count = f"more than {MAX_ERRORS}" if len(errors) > MAX_ERRORS else len(errors)
            listed = [f"{path.name}:{line}: {error}" for line, error in self.entries]
            message = "\n  ".join([f"{path} has {count} errors:", *listed])
        codes = {error.code for error in errors}
        # These two need something other than an edit of the file, so they keep their own code.
        keeps_code = codes in ({"missing-source"}, {"old-edition"})
        super().__init__(message, errors[0].code if keeps_code else "config")


def bad_value(key: Key, message: str) -> Diagnostic:
    return Diagnostic("bad-value", message, key=key)


def first_errors(errors: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Stop looking once the report is full, since each suggestion takes time."""
    return list(islice(errors, MAX_ERRORS + 1))


def shown(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 200 else f"{text[:200]}..."


def _line_of(key: Key, lines: dict[Key, int]) -> int:
    """A key that is missing belongs on its table's line."""
    while key and key not in lines:
        key = key[:-1]
    return lines.get(key, 1)


def _with_key(error: Diagnostic) -> Diagnostic:
    names = [part for part in error.key if isinstance(part, str)]
    readable = [name if name.isprintable() and len(name) < 100 else shown(name) for name in names]
    return error._replace(subject=".".join(readable))
