"""Compare a run's timings with those of an earlier report."""

import statistics
from pathlib import Path

from kernel_kiln.util import KilnError, some_of, warn
from kernel_kiln.verify.report.report_file import read_report
from kernel_kiln.verify.report.rows import CaseRow, Environment, Timing
from kernel_kiln.verify.report.table import duration, printable

# Clocks and memory layout differ between runs by more than one run's samples show.
_NOISE_FLOOR = 0.05


class Baseline:
    """An earlier report. A row that is now slower than in it, beyond noise, is REGRESSED."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._environment, rows = read_report(path)
        self._rows = {_key(row): row for row in rows if "solution" in row.get("timings", {})}
        self._compared = 0
        self._unmatched: list[str] = []

    def require_comparable(self, environment: Environment) -> None:
        if not self._rows:
            raise self._error("has no timings; write one with `kiln bench --report`")
        keys = ["device", "hardware", "cold_l2"]
        if environment["device"] == self._environment["device"] == "cpu":
            keys.append("threads")
        then, now = dict(self._environment), dict(environment)
        if changed := [key for key in keys if then[key] != now[key]]:
            changes = ", ".join(f"{key} was {then[key]!r} and is {now[key]!r}" for key in changed)
            raise self._error(f"is not comparable, as {changes}; match that, or write a new one")

    def compare(self, row: CaseRow) -> CaseRow:
        now = row.get("timings", {}).get("solution")
        if now is None or row["status"] != "PASSED":
            return row
        earlier = self._rows.get(_key(row))
        if earlier is None or earlier["axes"] != row["axes"]:
            self._unmatched.append(printable(" ".join(_key(row))))
            return row
        then = earlier["timings"]["solution"]
        compared = row.copy()
        if then["method"] != now["method"]:
            compared["status"] = "REGRESSED"
            change = f"timed by {now['method']} and the baseline by {then['method']}"
            compared["message"] = f"{change}, which cannot be compared; write a new baseline"
            return compared
        self._compared += 1
        compared["baseline_ms"] = then["median_ms"]
        if _is_slower(now, then):
            compared["status"] = "REGRESSED"
            times = f"{duration(now['median_ms'])}, and the baseline {duration(then['median_ms'])}"
            compared["message"] = f"took {times}: slower by more than the noise"
            reference, before = row["timings"].get("reference"), earlier["timings"].get("reference")
            if reference and before and _is_slower(reference, before):
                compared["message"] += "; so is the reference, so the machine may be busy"
        return compared

    def require_matched(self) -> None:
        if not self._compared:
            needs = "the same definition, solution, uuid, axes and timing method"
            raise self._error(f"matches no row of this run; a match needs {needs}")
        if self._unmatched:
            warn(f"not in the baseline: {some_of(self._unmatched)}", "bad-baseline")

    def _error(self, problem: str) -> KilnError:
        return KilnError(f"the baseline {self._path} {problem}", "bad-baseline")


def _key(row: CaseRow) -> tuple[str, str, str]:
    return row["definition"], row["solution"], row["uuid"]


def _is_slower(now: Timing, then: Timing) -> bool:
    return _quartiles(now)[0] > _quartiles(then)[-1] * (1 + _NOISE_FLOOR)


def _quartiles(timing: Timing) -> list[float]:
    """Unlike a mean and a deviation, these are not skewed by a few interrupted samples."""
    samples = timing["samples_ms"]
    return statistics.quantiles(samples, n=4) if len(samples) > 1 else [timing["median_ms"]]
