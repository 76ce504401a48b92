"""The device and the worker of one run."""

import importlib.util
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.util import KilnError
from kernel_kiln.verify.gpus import locked, pick_gpu
from kernel_kiln.verify.isolation import Worker, worker_environment
from kernel_kiln.verify.messages import CheckOptions
from kernel_kiln.verify.report.rows import CaseRow, Environment

_DESCRIBE = "kernel_kiln.verify.worker.environment_row:describe"


def require_packages(*names: str) -> None:
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        problem = f"this needs {' and '.join(missing)}; run `{pip_install(*missing)}`"
        raise KilnError(problem, "missing-package")


class Session:
    """The device that a run uses, and the worker that runs kernels on it."""

    def __init__(self, arguments: Namespace, device: str | None, *, prefers_gpu: bool) -> None:
        self.arguments = arguments
        self._gpu = pick_gpu(device, arguments.gpu, prefers_gpu=prefers_gpu)
        self._uuid = self._gpu.uuid if self._gpu else None
        self.device = "cuda" if self._gpu else "cpu"
        self.worker = Worker(worker_environment(arguments.dir, self._uuid), arguments.timeout)

    def wrapped_worker(self, wrapper: list[str], **variables: str) -> Worker:
        """Another worker, which runs under a sanitizer or a profiler."""
        return Worker(self.worker.environment | variables, self.arguments.timeout, wrapper)

    @contextmanager
    def holding_gpu(self, *other_workers: Worker) -> Iterator[None]:
        """The workers are stopped before the GPU's lock is released."""
        with ExitStack() as stack:
            if self._gpu:
                stack.enter_context(locked(self._gpu, self.arguments.lock_directory))
            for worker in (self.worker, *other_workers):
                stack.callback(worker.stop)
            yield

    def reproducing(self, row: CaseRow, command: list[str], selection: list[str]) -> CaseRow:
        """Add to a failure the command that runs only its case again."""
        if row["status"] in ("PASSED", "REGRESSED", "COMPILE_ERROR"):
            return row
        given = self.arguments
        words = ["kiln", *command, str(given.dir), f"--device={self.device}"]
        words += [f"--seed={given.seed}"] * bool(given.seed) + ["--huge"] * given.huge
        words += [f"--skip={kind}" for kind in given.skip]
        return {**row, "reproduce": shlex.join([*words, *selection])}

    def describe(self, options: CheckOptions, compare_to: str) -> Environment:
        environment: Environment = self.worker.call(_DESCRIBE, options, self._uuid, compare_to)
        return environment
