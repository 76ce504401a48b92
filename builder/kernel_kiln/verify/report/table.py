"""Rows as plain text."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kernel_kiln.util import plural, some_of
from kernel_kiln.verify.report.rows import CaseRow, Coverage, Environment, Timing

EVENTS_LEGEND = "timed by plain CUDA events, so the cost of launching is included"
_COMPARED_WITH = {"reference": "reference", "compile": "torch.compile"}
_SHOWN_REFUSALS = 3
_NAMES = ("status", "definition", "solution", "workload")
_FIGURES = ("median", "baseline", "vs reference", "vs torch.compile", "GB/s", "of bandwidth")


def line(environment: Environment, row: CaseRow) -> str:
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
        # --workload selects by the uuid.
        names += f" ({row['uuid']})"
    return printable(f"{names}: {', '.join(details)}" if details else names)


def table(environment: Environment, rows: Sequence[CaseRow]) -> str:
    figures = [_figures(environment, row) for row in rows]
    entries = []
    for row, workload, its_figures in zip(rows, workload_names(rows), figures, strict=True):
        names = (row["status"], printable(row["definition"]), printable(row["solution"]), workload)
        message = {"message": printable(row.get("message", ""))}
        entries.append(dict(zip(_NAMES, names, strict=True)) | its_figures | message)
    columns = []
    for heading in (*_NAMES, *_FIGURES, "message"):
        cells = [entry.get(heading, "") for entry in entries]
        if any(cells):
            columns.append(_aligned([heading, *cells], to_right=heading in _FIGURES))
    lines = [title(environment), *("  ".join(cells) for cells in zip(*columns, strict=True))]
    if any("*" in figure for shown in figures for figure in shown.values()):
        lines.append(f"* {EVENTS_LEGEND}")
    if any((_bandwidth_share(environment, row) or 0) >= 1.005 for row in rows):
        lines.append("More than 100% of the bandwidth is possible where the data stay in a cache")
    return "\n".join(text.rstrip() for text in lines)


def summary(rows: Sequence[CaseRow]) -> str:
    failures = Counter(row["status"] for row in rows if row["status"] != "PASSED")
    counts = f"{len(rows) - failures.total()} passed, {failures.total()} failed"
    kinds = ", ".join(f"{count} {status}" for status, count in failures.most_common())
    return f"{counts} ({kinds})" if failures else counts


def details(row: CaseRow) -> list[str]:
    """The lines below a row's own."""
    lines = []
    by_error = defaultdict(list)
    for trial, error in row.get("refused", {}).items():
        by_error[error].append(trial)
    for error, trials in list(by_error.items())[:_SHOWN_REFUSALS]:
        lines.append(f"refuses {some_of(trials)}: {error}")
    if others := [
        trial for trials in list(by_error.values())[_SHOWN_REFUSALS:] for trial in trials
    ]:
        lines.append(f"refuses {some_of(others)}")
    if "smallest_input" in row:
        lines.append(f"smallest input found: {row['smallest_input']}")
    if "reproduce" in row:
        lines.append(f"to reproduce: {row['reproduce']}")
    return [f"    {printable(each)}" for each in lines]


def not_checked(rows: Sequence[CaseRow], everywhere: Sequence[str]) -> str:
    names = defaultdict(list)
    for row in rows:
        for what in row.get("unchecked", ()):
            names[what].append(row["definition"])
    parts = [f"{what}, for {some_of(list(dict.fromkeys(each)))}" for what, each in names.items()]
    return "\n".join(printable(f"not checked: {part}") for part in (*parts, *everywhere))


def describe_coverage(coverage: Coverage) -> str:
    """How much of PyTorch, and of a script, a folder of operators serves."""
    served, left = coverage["served"], coverage["left"]
    operators = {overload.partition(".")[0] for overload in served}
    total, overloads = coverage["operators"], plural(len(served), "overload")
    lines = [f"coverage: {len(operators)} of {total:,} ATen operators, in {overloads}"]
    lists = {
        "no sample for": coverage["unchecked"],
        "no implementation in": coverage["unimplemented"],
        "left to PyTorch": [f"{overload} ({cause})" for overload, cause in left.items()],
    }
    if (calls := coverage.get("script_calls")) is not None:
        ours = {name: count for name, count in calls.items() if name in served}
        theirs = {name: count for name, count in calls.items() if name not in served}
        lines.append(
            f"  the folder serves {len(ours)} of the script's {len(calls)} overloads, "
            f"and {sum(ours.values()):,} of its {sum(calls.values()):,} calls"
        )
        for heading, counts in (("served in the script", ours), ("not served in it", theirs)):
            lists[heading] = [f"{name} ({count:,})" for name, count in counts.items()]
    lines += [f"  {label}: {some_of(names, shown=12)}" for label, names in lists.items() if names]
    return "\n".join(map(printable, lines))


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


def workload_names(rows: Sequence[CaseRow]) -> list[str]:
    """The axes, and the uuid too where they do not tell two rows apart."""
    keys = [(row["definition"], row["solution"], _workload(row)) for row in rows]
    counts, names = Counter(keys), []
    for row, key in zip(rows, keys, strict=True):
        uuid = f" ({row['uuid']})" if counts[key] > 1 and row["axes"] else ""
        names.append(printable(_workload(row) + uuid))
    return names


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def duration(milliseconds: float) -> str:
    if milliseconds < 0.9995:
        return f"{_number(milliseconds * 1000)} us"
    return f"{_number(milliseconds)} ms"


def speed_ups(timings: Mapping[str, Timing]) -> Iterator[tuple[str, str, Timing]]:
    """For each call that the solution is compared with: a heading, the ratio, and its timing."""
    median = timings["solution"]["median_ms"]
    for key, name in _COMPARED_WITH.items():
        if key in timings and median:
            yield f"vs {name}", f"{_number(timings[key]['median_ms'] / median)}x", timings[key]


def _workload(row: CaseRow) -> str:
    return " ".join(f"{name}={size}" for name, size in row["axes"].items()) or row["uuid"]


def _figures(environment: Environment, row: CaseRow) -> dict[str, str]:
    timings = row.get("timings", {})
    if not (solution := timings.get("solution")):
        return {}
    figures = {"median": duration(solution["median_ms"]) + _mark(solution)}
    if "baseline_ms" in row:
        figures["baseline"] = duration(row["baseline_ms"])
    for heading, ratio, other in speed_ups(timings):
        figures[heading] = ratio + _mark(solution, other)
    if rate := _gb_s(row):
        figures["GB/s"] = _number(rate)
    if share := _bandwidth_share(environment, row):
        figures["of bandwidth"] = f"{share:.0%}"
    return figures


def _mark(*timings: Timing) -> str:
    """A blank where there is no mark keeps a column's digits in line."""
    return "*" if any(timing["method"] == "cuda-events" for timing in timings) else " "


def _gb_s(row: CaseRow) -> float | None:
    solution = row.get("timings", {}).get("solution")
    if not solution or not solution["median_ms"]:
        return None
    return row.get("bytes", 0) / solution["median_ms"] / 1e6


def _bandwidth_share(environment: Environment, row: CaseRow) -> float | None:
    rate, bandwidth = _gb_s(row), environment.get("bandwidth_gb_s")
    return rate / bandwidth if rate and bandwidth else None


def _number(value: float) -> str:
    if 0 < value < 0.1:
        return f"{value:.2g}"
    if value < 9.995:
        return f"{value:.2f}"
    return f"{value:.1f}" if value < 99.95 else f"{value:.0f}"


def _aligned(cells: list[str], *, to_right: bool) -> list[str]:
    widest, aligned = max(map(_width, cells)), []
    for cell in cells:
        padding = " " * (widest - _width(cell))
        aligned.append(padding + cell if to_right else cell + padding)
    return aligned


def _width(text: str) -> int:
    """In a terminal's columns."""
    spacing = [letter for letter in text if not unicodedata.combining(letter)]
    return sum(1 + (unicodedata.east_asian_width(letter) in ("W", "F")) for letter in spacing)
