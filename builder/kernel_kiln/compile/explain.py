"""Say why each file was compiled and what it cost, in words or as a trace."""

import json
from pathlib import Path

from kernel_kiln.compile.launcher.job import Report
from kernel_kiln.util import storage


def reports_since(folders: list[Path], start: float) -> list[Report]:
    stores = (store for state in folders for store in state.glob("units/*.report"))
    reports: list[Report] = [report for store in stores if (report := storage.load(store))]
    return sorted((r for r in reports if r["started"] >= start), key=lambda r: r["started"])


def explain(reports: list[Report]) -> str:
    if not reports:
        return "nothing was compiled"
    lines = []
    for report in reports:
        cost = [f"{report['seconds']:.1f} s", f"{report['peak_bytes'] >> 20} MB", *report["ways"]]
        lines += [f"{report['source']}: {', '.join(cost)}", f"  because {report['why']}"]
        lines += [f"  fell back: {reason}" for reason in report["fell_back"]]
    hits = sum("cache hit" in report["ways"] for report in reports)
    summary = f"{hits} of them cache hits"
    if any("sccache" in report["ways"] for report in reports):
        summary = "and only `sccache --show-stats` knows how many were hits"
    return "\n".join([*lines, f"{len(reports)} compiled, {summary}"])


def write_trace(reports: list[Report], path: Path) -> None:
    """Write Chrome's trace format, which Perfetto opens: one track for each job at a time."""
    busy_until: list[float] = []
    events = []
    for report in reports:
        start, end = report["started"], report["started"] + report["seconds"]
        track = next((i for i, until in enumerate(busy_until) if until <= start), len(busy_until))
        busy_until[track : track + 1] = [end]
        microseconds = {"ts": (start - reports[0]["started"]) * 1e6, "dur": (end - start) * 1e6}
        where = {"ph": "X", "pid": 1, "tid": track + 1}
        events.append({"name": report["source"], **where, **microseconds, "args": report})
    path.write_text(json.dumps({"traceEvents": events}))
