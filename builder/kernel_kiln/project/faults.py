"""Faults of a `build.toml`, and the one report that lists them."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln.project.limits import MAX_FAULTS
from kernel_kiln.util.diagnostics import KilnError

# The way to a value: the names of tables, and places in arrays.
Key = tuple[str | int, ...]


class Fault(NamedTuple):
    key: Key
    text: str


class FaultsError(KilnError):
    # Each fault's line, and what is wrong there.
    entries: list[tuple[int, str]]


def first_faults(faults: Iterable[Fault]) -> list[Fault]:
    """Stop looking once the report is full, since each suggestion takes time."""
    return list(islice(faults, MAX_FAULTS + 1))


def report(path: Path, text: str, faults: list[Fault]) -> KilnError:
    from kernel_kiln.project.lines import key_lines

    lines = key_lines(text)
    entries = []
    for key, problem in faults[:MAX_FAULTS]:
        # A key that is missing belongs on its table's line.
        line = next((lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in lines), 1)
        names = [part for part in key if isinstance(part, str)]
        dotted = ".".join(n if n.isprintable() and len(n) < 100 else shown(n) for n in names)
        entries.append((line, f"{dotted}: {problem}" if names else problem))
    entries.sort(key=lambda entry: entry[0])
    count = f"more than {MAX_FAULTS}" if len(faults) > MAX_FAULTS else len(faults)
    listed = [f"{path.name}:{line}: {problem}" for line, problem in entries]
    message = "\n  ".join([f"{path} has {count} faults:", *listed])
    if len(entries) == 1:
        message = f"{path}:{entries[0][0]}: {entries[0][1]}"
    error = FaultsError(message)
    error.entries = entries
    return error


def shown(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 200 else f"{text[:200]}..."
