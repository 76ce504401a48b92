"""Send each row to the report and to the terminal as soon as it is known."""

import json
import sys
import textwrap

from kernel_kiln.verify.messages import TrialOptions
from kernel_kiln.verify.report import table
from kernel_kiln.verify.report.report_file import Write, strict_json
from kernel_kiln.verify.report.rows import CaseRow, Coverage, Entry, Environment

_SHOWN_LOG_LINES = 12
# Python's, and tvm-ffi's.
_CRASH_TITLES = ("Fatal Python error", "!!!!!!! Segfault")


class Reporter:
    """Writes and prints the rows of one run, starting with its environment."""

    def __init__(self, environment: Environment, write: Write, *, as_json: bool) -> None:
        self.rows: list[CaseRow] = []
        self._environment, self._write, self._as_json = environment, write, as_json
        self._shown_logs: set[str] = set()
        self._emit(environment, table.title(environment))

    @property
    def exit_status(self) -> int:
        return int(not self.rows or any(row["status"] != "PASSED" for row in self.rows))

    def add(self, row: CaseRow) -> None:
        self.rows.append(row)
        self._emit(row, table.line(self._environment, row))
        if not self._as_json and (details := table.details(row)):
            self.print_text("\n".join(details))
        log = row.get("log", "")
        if row["status"] != "PASSED" and log not in ("", row.get("message"), *self._shown_logs):
            self._shown_logs.add(log)
            lines = map(table.printable, _excerpt(log))
            self.print_text(textwrap.indent("\n".join(lines), "    "))

    def add_coverage(self, coverage: Coverage) -> None:
        self._emit(coverage, table.describe_coverage(coverage))

    def print_summary(self, trials: TrialOptions | None) -> None:
        """`trials` is None for a run that makes none."""
        gaps = []
        if trials and not trials.huge:
            gaps.append("more than 2^31 elements (--huge tries that)")
        if trials and self._environment["device"] != "cuda":
            gaps.append("CUDA streams (this run is on the CPU)")
        has_passes = any(row["status"] == "PASSED" for row in self.rows)
        if has_passes and (text := table.not_checked(self.rows, gaps)):
            self.print_text(text)
        self.print_text(table.summary(self.rows))

    def print_text(self, text: str) -> None:
        print(text, file=sys.stderr if self._as_json else sys.stdout, flush=True)

    def _emit(self, row: Entry, text: str) -> None:
        self._write(row)
        print(json.dumps(strict_json(row)) if self._as_json else text, flush=True)


def _excerpt(log: str) -> list[str]:
    """Its end, or the start of a crash's stack, which has the innermost call first."""
    lines = log.strip().splitlines()
    crashes = (i for i, line in enumerate(lines) if line.startswith(_CRASH_TITLES))
    return lines[: next(crashes, len(lines)) + _SHOWN_LOG_LINES // 2][-_SHOWN_LOG_LINES:]
