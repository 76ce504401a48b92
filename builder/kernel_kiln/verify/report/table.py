"""Rows as plain text."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from kernel_kiln.util.console import plural
from kernel_kiln.verify.report.rows import Environment, Row, Timing

EVENTS_LEGEND = "timed by plain CUDA events, so the cost of launching is included"
RIVALS = {"reference": "reference", "compile": "torch.compile"}
_NAMES = ("status", "definition", "solution", "workload")
_FIGURES = ("median", "baseline", "vs reference", "vs torch.compile", "GB/s", "of bandwidth")


def line(environment: Environment, row: Row) -> str:
    figures = _figures(environment, row)
    details = [row["message"]] if row.get("message") else []
    if row["status"] == "PASSED":
        for heading, figure in figures.items():
            shown = figure.rstrip()
            is_named_first = heading in ("median", "baseline")
            details.append(f"{heading} {shown}" if is_named_first else f"{shown} {heading}")
        if any("*" in figure for figure in figures.values()):
            details[-1] += " (* plain CUDA events)"
    names = f"{row['status']} {row['definition']} {row['solution']} {_workload(row)}"
    if row["status"] != "PASSED" and row["axes"]:
        # It is what --workload takes.
        names += f" ({row['uuid']})"
    return printable(f"{names}: {', '.join(details)}" if details else names)


def table(environment: Environment, rows: Sequence[Row]) -> str:
    figures = [_figures(environment, row) for row in rows]
    entries = [
        {
            "status": row["status"],
            "definition": printable(row["definition"]),
            "solution": printable(row["solution"]),
            "workload": workload,
            **its_figures,
            "message": printable(row.get("message", "")),
        }
        for row, workload, its_figures in zip(rows, workload_names(rows), figures, strict=True)
    ]
    columns = []
    for heading in (*_NAMES, *_FIGURES, "message"):
        cells = [entry.get(heading, "") for entry in entries]
        if any(cells):
            columns.append(_aligned([heading, *cells], to_right=heading in _FIGURES))
    lines = [title(environment), *("  ".join(cells) for cells in zip(*columns, strict=True))]
    if any("*" in figure for shown in figures for figure in shown.values()):
        lines.append(f"* {EVENTS_LEGEND}")
    if any((_share(environment, row) or 0) >= 1.005 for row in rows):
        lines.append("More than 100% of the bandwidth is possible where the data stay in a cache")
    return "\n".join(text.rstrip() for text in lines)


def summary(rows: Sequence[Row]) -> str:
    failures = Counter(row["status"] for row in rows if row["status"] != "PASSED")
    counts = f"{len(rows) - failures.total()} passed, {failures.total()} failed"
    kinds = ", ".join(f"{count} {status}" for status, count in failures.most_common())
    return f"{counts} ({kinds})" if failures else counts


def title(environment: Environment) -> str:
    facts = [environment["hardware"]]
    if environment["device"] == "cpu":
        facts.append(plural(environment["threads"], "thread"))
    if torch := environment["versions"].get("torch"):
        facts.append(f"Torch {torch}")
    if environment["cold_l2"]:
        facts.append("cold L2")
    if bandwidth := environment.get("bandwidth_gb_s"):
        facts.append(f"measured bandwidth {_number(bandwidth)} GB/s")
    return printable(", ".join(facts))


def workload_names(rows: Sequence[Row]) -> list[str]:
    """The axes, and the uuid too where they do not tell two rows apart."""
    keys = [(row["definition"], row["solution"], _workload(row)) for row in rows]
    counts = Counter(keys)
    return [
        printable(f"{key[-1]} ({row['uuid']})" if counts[key] > 1 and row["axes"] else key[-1])
        for row, key in zip(rows, keys, strict=True)
    ]


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def duration(milliseconds: float) -> str:
    if milliseconds < 0.9995:
        return f"{_number(milliseconds * 1000)} us"
    return f"{_number(milliseconds)} ms"


def speed_up(solution: Timing, rival: Timing) -> str:
    return f"{_number(rival['median_ms'] / solution['median_ms'])}x"


def _workload(row: Row) -> str:
    return " ".join(f"{name}={size}" for name, size in row["axes"].items()) or row["uuid"]


def _figures(environment: Environment, row: Row) -> dict[str, str]:
    timings = row.get("timings", {})
    if not (solution := timings.get("solution")):
        return {}
    figures = {"median": duration(solution["median_ms"]) + _mark(solution)}
    if "baseline_ms" in row:
        figures["baseline"] = duration(row["baseline_ms"])
    for key, name in RIVALS.items():
        if key in timings and solution["median_ms"]:
            figures[f"vs {name}"] = speed_up(solution, timings[key]) + _mark(solution, timings[key])
    if rate := _gb_s(row):
        figures["GB/s"] = _number(rate)
    if share := _share(environment, row):
        figures["of bandwidth"] = f"{share:.0%}"
    return figures


def _mark(*timings: Timing) -> str:
    """A blank where there is no mark keeps a column's digits in line."""
    return "*" if any(timing["method"] == "cuda-events" for timing in timings) else " "


def _gb_s(row: Row) -> float | None:
    solution = row.get("timings", {}).get("solution")
    if not solution or not solution["median_ms"]:
        return None
    return row.get("bytes", 0) / solution["median_ms"] / 1e6


def _share(environment: Environment, row: Row) -> float | None:
    rate, bandwidth = _gb_s(row), environment.get("bandwidth_gb_s")
    return rate / bandwidth if rate and bandwidth else None


def _number(value: float) -> str:
    if 0 < value < 0.1:
        return f"{value:.2g}"
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def _aligned(cells: list[str], *, to_right: bool) -> list[str]:
    widths = [_width(cell) for cell in cells]
    widest = max(widths)
    blanks = [" " * (widest - width) for width in widths]
    return [
        blank + cell if to_right else cell + blank
        for cell, blank in zip(cells, blanks, strict=True)
    ]


def _width(text: str) -> int:
    """In a terminal's columns."""
    spacing = [letter for letter in text if not unicodedata.combining(letter)]
    return sum(1 + (unicodedata.east_asian_width(letter) in ("W", "F")) for letter in spacing)
