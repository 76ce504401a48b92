"""Reports: JSON Lines, with an environment row and then one row for each workload."""

import codecs
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

from kernel_kiln.util import KilnError, warn
from kernel_kiln.verify.report.rows import FORMAT, CaseRow, Coverage, Entry, Environment

Write = Callable[[Entry], None]
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_LONGEST_FIRST_LINE = 1 << 20
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
_KINDS |= {dict: "an object", list: "a list"}


@contextmanager
def writing(path: Path | None) -> Iterator[Write]:
    """An older report stays until the first row, so a run that cannot start costs nothing."""
    if path is None:
        yield lambda row: None
        return
    _require_replaceable(path)
    file: IO[str] | None = None

    def write(row: Entry) -> None:
        nonlocal file
        text = json.dumps(strict_json(row))
        if file is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("w", encoding="ascii"))
        file.write(text + "\n")
        file.flush()

    with ExitStack() as stack:
        yield write


def strict_json(value: Any) -> Any:
    """Turn NaN and the infinities into strings, since JSON has no such numbers."""
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def require_writable(path: Path) -> None:
    """Find out before a long run what would go wrong at its end."""
    if path.is_dir():
        raise KilnError(f"{path} is a folder; name a file", "usage")
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if nearest != path and not nearest.is_dir():
        raise KilnError(f"{nearest} is not a folder; choose another place for {path.name}", "usage")
    if not os.access(nearest, os.W_OK):
        raise KilnError(f"{nearest} is read-only; choose another place for {path.name}", "usage")


def read_report(path: Path) -> tuple[Environment, list[CaseRow]]:
    return read_whole_report(path)[:2]


def read_whole_report(path: Path) -> tuple[Environment, list[CaseRow], Coverage | None]:
    try:
        lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
    except OSError as error:
        raise KilnError(f"cannot read {path}: {error.strerror}", "bad-report") from None
    rows: list[Any] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = _decoded(line)
            if rows and value is None and number == len(lines):
                warn(f"{path}:{number}: the last row was cut off, and is left out", "bad-report")
            else:
                rows.append(_row(value) if rows else _environment(value))
        except (ValueError, OverflowError) as error:
            raise KilnError(f"{path}:{number}: {error}", "bad-report") from None
    if not rows:
        raise KilnError(f"{path} is empty; write one with `kiln bench --report`", "bad-report")
    coverage = next((row for row in rows if row["type"] == "coverage"), None)
    return rows[0], [row for row in rows if row["type"] == "workload"], coverage


def _require_replaceable(path: Path) -> None:
    require_writable(path)
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            first = file.readline(_LONGEST_FIRST_LINE).removeprefix(codecs.BOM_UTF8)
        if not _starts_a_report(_decoded(first)):
            raise KilnError(f"{path} is not a Kiln report; name another file", "bad-report")


def _decoded(line: bytes) -> Any:
    try:
        return json.loads(line.decode())
    except (ValueError, RecursionError):
        return None


def _starts_a_report(value: Any) -> bool:
    is_environment = isinstance(value, dict) and value.get("type") == "environment"
    return is_environment and type(value.get("format")) is int


def _environment(value: Any) -> Any:
    if not _starts_a_report(value):
        raise ValueError("this is not the environment row that starts a Kiln report, in UTF-8")
    if value["format"] > FORMAT:
        raise ValueError(f"the report has format {value['format']}, not {FORMAT}; upgrade Kiln")
    return _validated(value, Environment, "")


def _row(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError("this line is not one JSON object in UTF-8; fix or remove it")
    if _starts_a_report(value):
        raise ValueError("a second report starts here; keep each in a file of its own")
    row = _validated(value, Coverage if value.get("type") == "coverage" else CaseRow, "")
    for name, timing in row.get("timings", {}).items():
        times = [timing["median_ms"], *timing["samples_ms"]]
        if not all(0 <= time < math.inf for time in times):
            raise ValueError(f"timings.{name!r} has a time that is negative or not finite")
    worst = row.get("correctness", {}).get("worst", {})
    for key in ("actual", "expected"):
        if worst.get(key) in _NOT_FINITE:
            worst[key] = float(worst[key])
    return row


def _validated(value: Any, kind: Any, place: str) -> Any:
    """Check `value` against an annotation of rows.py. Unknown keys pass."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or (value is None and type(None) in parts):
        return value
    if type(None) in parts:
        return _validated(value, parts[0], place)
    if origin is Literal:
        if value not in parts:
            raise ValueError(f"{place} is {value!r:.40}, and must be one of {', '.join(parts)}")
        return value
    if kind is float and (type(value) is int or value in _NOT_FINITE):
        return float(value)
    wanted = dict if is_typeddict(kind) else origin or kind
    if type(value) is not wanted:
        raise ValueError(f"{place} is {value!r:.40}, and must be {_KINDS[wanted]}")
    if wanted is list:
        return [_validated(item, parts[0], f"{place}[{index}]") for index, item in enumerate(value)]
    if wanted is not dict:
        return value
    prefix = f"{place}." if place else ""
    if origin is dict:
        return {key: _validated(item, parts[1], f"{prefix}{key!r}") for key, item in value.items()}
    if missing := sorted(kind.__required_keys__ - value.keys()):
        raise ValueError(f"the row lacks {', '.join(prefix + key for key in missing)}")
    hints = get_type_hints(kind)
    return {key: _validated(item, hints.get(key, Any), prefix + key) for key, item in value.items()}
