"""Rows as a picture: one line for each, with its times on a logarithmic axis."""

import importlib.util
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_kiln.util import KilnError
from kernel_kiln.verify.report import table
from kernel_kiln.verify.report.report_file import require_writable
from kernel_kiln.verify.report.rows import CaseRow, Environment

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Label, marker and colour. The solution comes last, so that it is drawn on top.
_SERIES = {
    "reference": ("reference", "s", "#808080"),
    "compile": ("torch.compile", "D", "#e69f00"),
    "solution": ("solution", "o", "#0072b2"),
}
_FAILED = "#c0271d"
_ROW_INCHES = 0.26
_LONGEST_NAME = 40
_MOST_PIXELS = 60_000


def require_chart(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png"):
        raise KilnError(f"the name of the chart {path} must end in .svg or .png", "usage")
    if importlib.util.find_spec("matplotlib") is None:
        raise KilnError("a chart needs matplotlib; run `pip install matplotlib`", "missing-package")
    require_writable(path)


def write_chart(path: Path, environment: Environment, rows: Sequence[CaseRow]) -> None:
    require_chart(path)
    from matplotlib import style
    from matplotlib.figure import Figure

    image = io.BytesIO()
    as_text = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}
    with style.context(["default", as_text]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        height = _ROW_INCHES * max(len(rows), 1)
        figure = Figure(figsize=(6, height))
        # Labels lie outside the figure, which is widened to hold them when it is saved.
        axes = figure.add_axes((0, 0, 1, 1))
        _draw_names(axes, rows)
        is_timed = _draw_times(axes, rows)
        axes.set_title(table.title(environment), pad=44 if is_timed else 8)
        dpi = min(120, _MOST_PIXELS / height)
        figure.savefig(image, format=path.suffix[1:].lower(), dpi=dpi, bbox_inches="tight")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(image.getvalue())


def _draw_names(axes: "Axes", rows: Sequence[CaseRow]) -> None:
    names = []
    for row, workload in zip(rows, table.workload_names(rows), strict=True):
        names.append("  ".join(map(_short, (row["definition"], row["solution"], workload))))
    axes.set_yticks(range(len(rows)), names)
    axes.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    beside = axes.get_yaxis_transform()
    for index, row in enumerate(rows):
        if index % 2:
            axes.axhspan(index - 0.5, index + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
        colour = "black" if row["status"] == "PASSED" else _FAILED
        axes.text(1.015, index, _result(row), transform=beside, va="center", color=colour)


def _draw_times(axes: "Axes", rows: Sequence[CaseRow]) -> bool:
    from matplotlib.lines import Line2D
    from matplotlib.ticker import LogLocator, NullFormatter

    legend: list[Line2D] = []
    times, has_events = [], False
    for key, (label, marker, colour) in _SERIES.items():
        timings = [row.get("timings", {}).get(key) for row in rows]
        timed = {index: t for index, t in enumerate(timings) if t and t["median_ms"] > 0}
        if timed:
            medians = [timing["median_ms"] for timing in timed.values()]
            fills = ["none" if t["method"] == "cuda-events" else colour for t in timed.values()]
            axes.scatter(medians, [*timed], 36, fills, marker=marker, edgecolors=colour, zorder=3)
            legend.insert(0, Line2D([], [], ls="", marker=marker, color=colour, label=label))
            times += medians
            has_events |= "none" in fills
    if not times:
        axes.set_xticks([])
        return False
    low, high = min(times) / 2, max(times) * 2
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 500 else (1,)))
    axes.xaxis.set_major_formatter(lambda ms, _: f"{ms * 1000:g} us" if ms < 1 else f"{ms:g} ms")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="x", labeltop=len(rows) > 20)
    axes.grid(axis="x", color="#d9d9d9")
    hollow = f"\nhollow: {table.EVENTS_LEGEND}" if has_events else ""
    axes.set_xlabel(f"median time of a call; further left is faster{hollow}")
    above: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 2}
    axes.legend(handles=legend, ncols=len(legend), frameon=False, **above)
    return True


def _result(row: CaseRow) -> str:
    timings = row.get("timings", {})
    if not (solution := timings.get("solution")):
        return row["status"]
    parts = [] if row["status"] == "PASSED" else [str(row["status"])]
    parts.append(table.duration(solution["median_ms"]))
    parts += [f"{ratio} {heading}" for heading, ratio, _ in table.speed_ups(timings)]
    return ", ".join(parts)


def _short(name: str) -> str:
    """Cut the middle, as names that are alike differ at either end."""
    name, half = table.printable(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
