"""What every run does with its device and its rows."""

import importlib.util
import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernel_kiln.verify.report.coverage import describe_coverage
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.report import report_file as report
from kernel_kiln.verify.report import table
from kernel_kiln.verify.gpu_locks import Gpu, choose_gpu, locked
from kernel_kiln.verify.isolation import Worker
from kernel_kiln.verify.messages import Method
from kernel_kiln.verify.report.rows import Coverage, Entry, Environment, Row

_SHOWN_LOG_LINES = 12
# Python's, and tvm-ffi's.
_CRASH_TITLES = ("Fatal Python error", "!!!!!!! Segfault")


def require_packages(*names: str) -> None:
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise KilnError(f"this needs {' and '.join(missing)}; run `{pip_install(*missing)}`")


def pick_gpu(device: str | None, wanted: str | None, *, suits_cuda: bool = True) -> Gpu | None:
    """None stands for the CPU, which is the default only where CUDA cannot be had."""
    torch = find_torch()
    if device == "cpu" and wanted is not None:
        raise KilnError("--gpu and --device cpu exclude each other; choose one")
    is_asked = device == "cuda" or wanted is not None
    if device == "cpu" or not (is_asked or (torch.cuda and suits_cuda)):
        return None
    if not torch.cuda:
        raise KilnError(
            f"this Torch is for {torch.built_for}; install one for CUDA, or use the CPU"
        )
    gpu = choose_gpu(wanted, os.environ)
    if is_asked and gpu is None:
        raise KilnError("no GPU is visible; run `kiln doctor`, or pass --device cpu")
    return gpu


@contextmanager
def holding(gpu: Gpu | None, lock_directory: Path | None, *workers: Worker) -> Iterator[None]:
    """The workers end before the lock is given up."""
    with ExitStack() as stack:
        if gpu:
            stack.enter_context(locked(gpu, lock_directory))
        for worker in workers:
            stack.callback(worker.stop)
        yield


def describe(worker: Worker, method: Method, gpu: Gpu | None, compare_to: str) -> Environment:
    function = "kernel_kiln.verify.worker.environment_row:describe"
    environment: Environment = worker.call(function, method, gpu and gpu.uuid, compare_to)
    return environment


class Rows:
    """Each row goes to the report and the terminal as soon as it is known."""

    def __init__(
        self, environment: Environment, write: Callable[[Entry], None], *, as_json: bool
    ) -> None:
        self.all: list[Row] = []
        self._environment = environment
        self._write = write
        self._as_json = as_json
        self._shown_logs: set[str] = set()
        self._emit(environment, table.title(environment))

    @property
    def status(self) -> int:
        return int(not self.all or any(row["status"] != "PASSED" for row in self.all))

    def add(self, row: Row) -> None:
        self.all.append(row)
        self._emit(row, table.line(self._environment, row))
        log = row.get("log", "")
        if row["status"] != "PASSED" and log not in ("", row.get("message"), *self._shown_logs):
            self._shown_logs.add(log)
            lines = map(table.printable, _excerpt(log))
            self.tell(textwrap.indent("\n".join(lines), "    "))

    def close_with(self, coverage: Coverage) -> None:
        self._emit(coverage, describe_coverage(coverage))

    def tell(self, text: str) -> None:
        print(text, file=sys.stderr if self._as_json else sys.stdout, flush=True)

    def _emit(self, row: Entry, text: str) -> None:
        self._write(row)
        print(json.dumps(report.strict(row)) if self._as_json else text, flush=True)


def _excerpt(log: str) -> list[str]:
    """Its end, or the start of a crash's stack, which has the innermost call first."""
    lines = log.strip().splitlines()
    crashes = (i for i, line in enumerate(lines) if line.startswith(_CRASH_TITLES))
    return lines[: next(crashes, len(lines)) + _SHOWN_LOG_LINES // 2][-_SHOWN_LOG_LINES:]
