"""Judge a run's timings against those of an earlier report."""

import statistics
from pathlib import Path

from kernel_kiln.util.console import some_of, warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.report.report_file import read_report
from kernel_kiln.verify.report.rows import Environment, Row, Timing
from kernel_kiln.verify.report.table import duration, printable

# Clocks and memory layout differ between runs by more than one run's samples show.
_FLOOR = 0.05


class Baseline:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._environment, rows = read_report(path)
        self._rows = {_key(row): row for row in rows if "solution" in row.get("timings", {})}
        self._compared = 0
        self._unmatched: list[str] = []

    def require_comparable(self, environment: Environment) -> None:
        if not self._rows:
            raise KilnError(
                f"the baseline {self._path} has no timings; write one with `kiln bench --report`"
            )
        keys = ["device", "hardware", "cold_l2"]
        if environment["device"] == self._environment["device"] == "cpu":
            keys.append("threads")
        then, now = dict(self._environment), dict(environment)
        changes = [
            f"{key} was {then[key]!r} and is {now[key]!r}" for key in keys if then[key] != now[key]
        ]
        if changes:
            raise KilnError(
                f"the baseline {self._path} is not comparable, as {', '.join(changes)}; "
                "run as it was run, or write a new baseline"
            )

    def judge(self, row: Row) -> Row:
        now = row.get("timings", {}).get("solution")
        if now is None or row["status"] != "PASSED":
            return row
        earlier = self._rows.get(_key(row))
        if earlier is None or earlier["axes"] != row["axes"]:
            self._unmatched.append(printable(" ".join(_key(row))))
            return row
        then = earlier["timings"]["solution"]
        judged = row.copy()
        if then["method"] != now["method"]:
            judged["status"] = "REGRESSED"
            judged["message"] = (
                f"timed by {now['method']} and the baseline by {then['method']}, which cannot be "
                "compared; write a new baseline if that change is meant"
            )
            return judged
        self._compared += 1
        judged["baseline_ms"] = then["median_ms"]
        if _is_slower(now, then):
            judged["status"] = "REGRESSED"
            judged["message"] = (
                f"took {duration(now['median_ms'])}, and the baseline "
                f"{duration(then['median_ms'])}: slower by more than the noise"
            )
            references = [each["timings"].get("reference") for each in (row, earlier)]
            if references[0] and references[1] and _is_slower(references[0], references[1]):
                judged["message"] += "; so is the reference, so the machine may be busy"
        return judged

    def require_matched(self) -> None:
        if not self._compared:
            raise KilnError(
                f"no row was compared with the baseline {self._path}; that takes a row timed in "
                "the same way in both, with the same definition, solution, uuid and axes"
            )
        if self._unmatched:
            warn(f"not in the baseline, so not compared: {some_of(self._unmatched)}")


def _key(row: Row) -> tuple[str, str, str]:
    return row["definition"], row["solution"], row["uuid"]


def _is_slower(now: Timing, then: Timing) -> bool:
    return _quartiles(now)[0] > _quartiles(then)[-1] * (1 + _FLOOR)


def _quartiles(timing: Timing) -> list[float]:
    """Unlike a mean and a deviation, these do not follow the few samples that were interrupted."""
    samples = timing["samples_ms"]
    return statistics.quantiles(samples, n=4) if len(samples) > 1 else [timing["median_ms"]]
