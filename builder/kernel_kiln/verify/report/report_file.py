"""Reports: JSON Lines, with an environment row and then one row for each workload."""

import codecs
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

from kernel_kiln.util.console import warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.report.rows import FORMAT, Coverage, Entry, Environment, Row

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_LONGEST_FIRST_LINE = 1 << 20
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
_KINDS |= {dict: "an object", list: "a list"}


@contextmanager
def writing(path: Path | None) -> Iterator[Callable[[Entry], None]]:
    """An older report stays until the first row, so a run that cannot start costs nothing."""
    if path is None:
        yield lambda row: None
        return
    _require_replaceable(path)
    file: IO[str] | None = None

    def write(row: Entry) -> None:
        nonlocal file
        text = json.dumps(strict(row))
        if file is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("w", encoding="ascii"))
        file.write(text + "\n")
        file.flush()

    with ExitStack() as stack:
        yield write


def strict(value: Any) -> Any:
    """Spell as text the numbers that JSON lacks."""
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def require_writable(path: Path) -> None:
    """Find out before a long run what would go wrong at its end."""
    if path.is_dir():
        raise KilnError(f"{path} is a folder; name a file")
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if nearest != path and not nearest.is_dir():
        raise KilnError(f"cannot write {path}, as {nearest} is not a folder; choose another place")
    if not os.access(nearest, os.W_OK):
        raise KilnError(f"cannot write {path}, as {nearest} is read-only; choose another place")


def read_report(path: Path) -> tuple[Environment, list[Row]]:
    return read_whole_report(path)[:2]


def read_whole_report(path: Path) -> tuple[Environment, list[Row], Coverage | None]:
    try:
        lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
    except OSError as error:
        raise KilnError(f"cannot read the report {path}: {error.strerror}") from None
    rows: list[Any] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = _decoded(line)
            if rows and value is None and number == len(lines):
                warn(f"{path}:{number}: the last row was cut off, and is left out")
            else:
                rows.append(_row(value) if rows else _environment(value))
        except (ValueError, OverflowError) as error:
            raise KilnError(f"{path}:{number}: {error}") from None
    if not rows:
        raise KilnError(f"{path} is empty; write a report with `kiln bench --report FILE`")
    coverage = next((row for row in rows if row["type"] == "coverage"), None)
    return rows[0], [row for row in rows if row["type"] == "workload"], coverage


def _require_replaceable(path: Path) -> None:
    require_writable(path)
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            first = file.readline(_LONGEST_FIRST_LINE).removeprefix(codecs.BOM_UTF8)
        if not _starts_a_report(_decoded(first)):
            raise KilnError(
                f"{path} exists and is not a Kiln report; move it, or name another file"
            )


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
        raise ValueError(
            "this is not the environment row that starts a Kiln report, in UTF-8 and on one line; "
            "name a file that `--report` wrote"
        )
    if value["format"] > FORMAT:
        raise ValueError(
            f"the report has format {value['format']}, and this Kiln reads {FORMAT}; upgrade Kiln"
        )
    return _typed(value, Environment, "")


def _row(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError("this line is not one JSON object in UTF-8; mend or remove it")
    if _starts_a_report(value):
        raise ValueError("a second report starts here; keep each in a file of its own")
    row = _typed(value, Coverage if value.get("type") == "coverage" else Row, "")
    for name, timing in row.get("timings", {}).items():
        times = [timing["median_ms"], *timing["samples_ms"]]
        if not all(0 <= time < math.inf for time in times):
            raise ValueError(f"timings.{name!r} has a time that is negative or not finite")
    worst = row.get("correctness", {}).get("worst", {})
    for side in ("actual", "expected"):
        if worst.get(side) in _NOT_FINITE:
            worst[side] = float(worst[side])
    return row


def _typed(value: Any, kind: Any, place: str) -> Any:
    """Check `value` against an annotation of rows.py. Unknown keys pass."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or (value is None and type(None) in parts):
        return value
    if type(None) in parts:
        return _typed(value, parts[0], place)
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
        return [_typed(item, parts[0], f"{place}[{index}]") for index, item in enumerate(value)]
    if wanted is not dict:
        return value
    prefix = place and f"{place}."
    if origin is dict:
        return {key: _typed(item, parts[1], f"{prefix}{key!r}") for key, item in value.items()}
    if missing := sorted(kind.__required_keys__ - value.keys()):
        raise ValueError(f"the row lacks {', '.join(prefix + key for key in missing)}")
    hints = get_type_hints(kind)
    return {key: _typed(item, hints.get(key, Any), prefix + key) for key, item in value.items()}
