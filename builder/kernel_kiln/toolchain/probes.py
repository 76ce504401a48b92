"""Find programs, and ask each about itself only when its files have changed."""

import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln import __version__
from kernel_kiln.settings import COMPILER_VARIABLES
from kernel_kiln.util import storage
from kernel_kiln.util.digests import Digests

# A probe returns its answer, and the files that the answer depends on.
Probe = Callable[[], tuple[dict[str, Any], list[str]]]
# Raise it when an answer gains a key.
_FORMAT = 3


class Probes:
    def __init__(self, folder: Path, digests: Digests, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self._folder = folder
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
        shutil.rmtree(self._folder, ignore_errors=True)

    def ask(self, question: list[str], probe: Probe) -> dict[str, Any]:
        """Return the probe's answer, with an `identity` that covers the contents of its files."""
        # A wrapper script may pick the real compiler from any of these.
        context = [self.variables.get(name) for name in ("PATH", "CUDA_HOME", *COMPILER_VARIABLES)]
        key = storage.fingerprint([__version__, _FORMAT, question, context])
        store = self._folder / f"{key[:16]}.json"
        saved = storage.load(store)
        if not saved or any(self._digests.of(p) != digest for p, digest in saved["files"].items()):
            answer, files = probe()
            saved = {"answer": answer, "files": {path: self._digests.of(path) for path in files}}
            storage.save(store, saved)
        return {**saved["answer"], "identity": storage.fingerprint(list(saved["files"].values()))}
