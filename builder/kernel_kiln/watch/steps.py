"""The steps of a round of `kiln test`. `watching.py` has the same ones for `--watch`."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

from kernel_kiln.project.model import Project
from kernel_kiln.testing.devices import backend_to_test
from kernel_kiln.util import KilnError
from kernel_kiln.watch.warm import Request
from kernel_kiln.watch.warm.client import WarmProcess
from kernel_kiln.watch.warm.server import run_pytest

T = TypeVar("T")


class Steps:
    """Builds and runs pytest, any number of times. Torch is imported meanwhile, and not here."""

    def __init__(self, root: Path, *, is_reused: bool = False) -> None:
        self._warm = WarmProcess(root, self._wait, is_reused=is_reused)
        # The projects in which something was saved since the last round began.
        self.changed_roots: list[Path] = []

    def run(self, one_round: Callable[["Steps"], int]) -> int:
        try:
            self._warm.start()
            return one_round(self)
        finally:
            self._warm.close()

    def depend_on(self, root: Path) -> None:
        """Say that the round builds this project too."""

    def build(self, step: Callable[[], T]) -> T:
        """A watch calls `step` in a fork, so only files and its pickled result outlast it."""
        return step()

    def note_failed_build(self) -> None:
        """For a `build` whose step returned its errors, where others raise them."""

    def pytest(self, root: Path, arguments: list[str], environment: Mapping[str, str]) -> int:
        """Return the status of `python -m pytest`, which is negative if a signal ended it."""
        run = partial(run_pytest, arguments)
        return self._warm.call(Request(run, dict(environment), is_users=True, folder=root)).status

    def backend_to_test(self, project: Project) -> str:
        """Unless the user has chosen, only Torch can tell, and asking it may start CUDA."""
        if os.environ.get("KILN_BACKEND", "").strip():
            return backend_to_test(project)
        request = Request(partial(backend_to_test, project), self._warm.environment, is_users=False)
        status, backend = self._warm.call(request)
        if not isinstance(backend, str):
            problem = f"asking Torch for its backend ended with status {status}"
            raise KilnError(f"{problem}; run `kiln doctor`", "tool-failed")
        return backend

    def _wait(self, channel: Connection) -> None:
        channel.poll(None)
