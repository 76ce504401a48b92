"""Build a solution with `build_kernel`, in a child process."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kernel_kiln.compile.launcher.job import COLOUR
from kernel_kiln.project.lock import locked
from kernel_kiln.util import storage
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.storage import discard
from kernel_kiln.verify.model import Solution
from kernel_kiln.verify.trace.solution_dependencies import needs_cuda_libraries
from kernel_kiln.verify.trace.solution_project import (
    NATIVE_SOURCES,
    is_native,
    project_files,
    write_project,
)

_GRACE_SECONDS = 2
_KEPT_SECONDS = 7 * 24 * 3600
# Best first: a compiler's or linker's own words, then Kiln's with the lines that belong to them.
_ERRORS = (
    r"^(?!kiln: )\S.*?(?:: (?:fatal |catastrophic )?error(?: #[\w-]+)?:|multiple definition of).*"
    r"|^(?:nvcc|ptxas)\b.*?\b(?:error|fatal) +:.*",
    r"(?<=^kiln: error: ).*(?:\n .*){0,3}",
    r"\S.*(?=\s*\Z)",
)


class CompileError(KilnError):
    """The text is one line, and `log` is all that the build printed."""

    def __init__(self, text: str, log: str = "") -> None:
        super().__init__(" ".join(text.split()))
        self.log = log or text


def runs_on(solution: Solution, device: str) -> bool:
    needs_cuda = solution.language in ("cuda", "tilelang")
    if is_native(solution):
        has_cuda_source = any(path.endswith(".cu") for path in solution.sources)
        needs_cuda = needs_cuda or has_cuda_source or needs_cuda_libraries(solution)
    return device == "cuda" or not needs_cuda


def build_solution(
    solution: Solution, folder: Path, device: str, environment: Mapping[str, str], timeout: float
) -> Path:
    """Return the variant, which no later build changes. `folder` is a cache between runs."""
    home = folder.absolute() / _folder_name(solution, device)
    home.mkdir(parents=True, exist_ok=True)
    root = home / "project"
    with locked(home):
        try:
            write_project(root, project_files(solution, device))
        except (KilnError, OSError, UnicodeError) as error:
            raise CompileError(str(error)) from error
        discard(root / "build")
        _run_build(root, {**environment, "KILN_BACKEND": device}, timeout)
        return _keep(root / "build", home / "variants")


def _folder_name(solution: Solution, device: str) -> str:
    readable = "-".join(re.findall(r"[a-z0-9]+", solution.name.lower()))[:40] or "solution"
    identity = [solution.name, solution.definition, solution.author, sys.prefix]
    return f"{readable}-{device}-{storage.fingerprint(identity)[:12]}"


def _run_build(root: Path, environment: Mapping[str, str], timeout: float) -> None:
    log_file = root.with_name("build.log")
    with log_file.open("wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-u", str(root / "setup.py"), "build_kernel"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    status = None
    try:
        with suppress(subprocess.TimeoutExpired):
            status = child.wait(timeout)
    finally:
        if status is None:
            _stop(child)
    if status == 0:
        return
    log = re.sub(COLOUR, "", log_file.read_text(errors="replace"))
    if status is None:
        raise CompileError(f"the build took more than {timeout:g} s; allow it more time", log)
    if status < 0:
        raise CompileError(f"the build was killed by signal {-status}", log)
    found = next(filter(None, (re.search(error, log, re.MULTILINE) for error in _ERRORS)), None)
    text = found[0] if found else f"the build failed with status {status}"
    # Name the file as the solution does.
    raise CompileError(re.sub(rf"^(?:{re.escape(str(root))}/)?{NATIVE_SOURCES}/", "", text), log)


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Ninja gives each compiler a process group of its own, and needs a moment to end them."""
    deadline = time.monotonic() + _GRACE_SECONDS
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.02)
            child.poll()
            os.killpg(child.pid, 0)
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def _keep(build: Path, variants: Path) -> Path:
    """File the variant under its id: another run may build other sources before this one loads."""
    (metadata,) = build.glob("*/metadata.json")
    kept: Path = variants / json.loads(metadata.read_bytes())["id"]
    variant = kept / metadata.parent.name
    if not (variant / metadata.name).is_file():
        discard(kept)
        variants.mkdir(exist_ok=True)
        build.rename(kept)
    kept.touch()
    for other in variants.iterdir():
        if kept.stat().st_mtime - other.stat().st_mtime > _KEPT_SECONDS:
            # Out of sight first, so that no interruption leaves half of it to be loaded.
            discard(build)
            discard(other.rename(build))
    return variant
