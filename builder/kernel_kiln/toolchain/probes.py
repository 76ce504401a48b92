"""Find programs, and ask each about itself only when its files have changed."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln import __version__
from kernel_kiln.settings import COMPILER_VARIABLES
from kernel_kiln.util import BuildState, Digests, storage

# A probe returns its answer, and the files that the answer depends on.
Probe = Callable[[], tuple[dict[str, Any], list[str]]]


class Probes:
    """Looks for programs on the build's PATH, and remembers their answers in its state."""

    def __init__(self, state: BuildState, digests: Digests, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self.environment = {**os.environ, **variables}
        self.state = state
        self._digests = digests

    def which(self, name: str) -> Path | None:
        found = shutil.which(name, path=self.variables.get("PATH"))
        return Path(found).absolute() if found else None

    def beside_python_or_on_path(self, name: str) -> Path | None:
        """Find a program that pip may have installed, whether or not its environment is active."""
        found = shutil.which(name, path=Path(sys.executable).parent)
        return Path(found) if found else self.which(name)

    def forget(self) -> None:
        """After a refusal: its cause may pass without any of these files changing."""
        shutil.rmtree(self.state.probes, ignore_errors=True)

    def ask(self, question: list[str], probe: Probe) -> dict[str, Any]:
        """Return the probe's answer, with an `identity` that covers the contents of its files."""
        # A wrapper script may pick the real compiler from any of these.
        context = [self.variables.get(name) for name in ("PATH", "CUDA_HOME", *COMPILER_VARIABLES)]
        key = storage.fingerprint([__version__, question, context])

        def ask_now() -> tuple[dict[str, Any], dict[str, str | None]]:
            answer, files = probe()
            return answer, self._digests.of_all(files)

        answer, files = storage.memo(
            self.state.probes / f"{key[:16]}.json",
            key,
            ask_now,
            is_current=lambda saved: self._digests.of_all(saved[1]) == saved[1],
        )
        return {**answer, "identity": storage.fingerprint(list(files.values()))}
