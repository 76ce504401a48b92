"""What each compile cost and why it ran: for `--explain`, `--trace` and the order of jobs."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TypedDict

from kernel_kiln.compile.records import Records
from kernel_kiln.compile.time_spent import TimeSpent, describe
from kernel_kiln.util import BuildState, UnitFile, storage

# Starts the line with which a launcher ends.
COMPILED = "compiled "


class Strategy(StrEnum):
    TRIMMED = "trimmed"
    CACHE_HIT = "cache hit"
    SCCACHE = "sccache"
    SPLIT = "split nvcc"
    SHARDED = "sharded kernels"
    FOCUSED = "focused"
    HEAD_START = "head start"
    THREADED_PTXAS = "threaded ptxas"
    REUSED = "reused device code"
    PRECOMPILED = "precompiled header"
    SHARED_PRECOMPILED = "shared precompiled header"
    REUSED_HOST = "reused host code"
    REUSED_HOST_TEXT = "no cudafe++"


class Cost(TypedDict):
    seconds: float
    peak_bytes: int


class CompileReport(Cost):
    """Traces show these keys."""

    source: str
    why: str
    started: float
    ways: list[Strategy]
    fell_back: list[str]
    time_spent: TimeSpent | None


def save_report(records: Records, report: CompileReport) -> None:
    storage.save(records.unit_file(report["source"], UnitFile.REPORT), report)
    # Through a cache, the figures are those of the cache's client.
    if {Strategy.CACHE_HIT, Strategy.SCCACHE}.isdisjoint(report["ways"]):
        cost = Cost(seconds=report["seconds"], peak_bytes=report["peak_bytes"])
        storage.save(records.unit_file(report["source"], UnitFile.COST), cost)


def expected_cost(records: Records, source: str) -> Cost:
    """What the source last took, or else what its compiler typically does."""
    typical = Cost(seconds=15, peak_bytes=1200 << 20)
    if records.compiler_of(source)["is_nvcc"]:
        typical = Cost(seconds=60, peak_bytes=2500 << 20)
    return storage.load(records.unit_file(source, UnitFile.COST)) or typical


def reports_since(folders: list[Path], start: float) -> list[CompileReport]:
    reports = []
    for folder in folders:
        for report in map(storage.load, BuildState(folder).unit_files(UnitFile.REPORT)):
            if report and report["started"] >= start:
                reports.append(report)
    return sorted(reports, key=lambda report: report["started"])


def explain(reports: list[CompileReport]) -> str:
    if not reports:
        return "nothing was compiled"
    lines = []
    for report in reports:
        cost = [f"{report['seconds']:.1f} s", f"{report['peak_bytes'] >> 20} MB", *report["ways"]]
        lines += [f"{report['source']}: {', '.join(cost)}", f"  because {report['why']}"]
        lines += [f"  fell back: {reason}" for reason in report["fell_back"]]
        if spent := report["time_spent"]:
            lines += [f"  {line}" for line in describe(spent)]
    hits = sum(Strategy.CACHE_HIT in report["ways"] for report in reports)
    summary = f"{hits} of them cache hits"
    if any(Strategy.SCCACHE in report["ways"] for report in reports):
        summary = "and only `sccache --show-stats` knows how many were hits"
    return "\n".join([*lines, f"{len(reports)} compiled, {summary}"])


def write_trace(reports: list[CompileReport], path: Path) -> None:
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
