"""Run Ninja or Make, and show what it is doing in a few lines."""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from kernel_kiln.compile.launcher import COMPILED

_QUIET_SECONDS = 10
_STATUS = "kiln-status "
_PR_SET_PDEATHSIG = 1


def run_build_tool(command: list[str], folder: Path, env: dict[str, str], units: Path) -> bool:
    """Return whether it succeeded. `units` is where launchers mark what they are compiling."""
    for leftover in units.glob("*.running"):
        leftover.unlink(missing_ok=True)
    prctl = ctypes.CDLL(None).prctl
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**env, "NINJA_STATUS": f"{_STATUS}[%f/%t] "},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # If Kiln is killed, its compilers must not go on writing in the next build's folder.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
    ) as tool:
        assert tool.stdout is not None
        display, unfinished = _Display(), b""
        while True:
            if not select.select([tool.stdout], [], [], _QUIET_SECONDS)[0]:
                _show(f"still {_running(units)}")
                continue
            chunk = os.read(tool.stdout.fileno(), 1 << 16)
            *lines, unfinished = (unfinished + (chunk or b"\n" * bool(unfinished))).split(b"\n")
            for line in lines:
                display.take(line.decode(errors="replace"))
            if not chunk:
                return tool.wait() == 0


class _Display:
    """Keep the compilers' words, and drop the build tool's."""

    def __init__(self) -> None:
        self._count = ""
        self._command_follows = False

    def take(self, line: str) -> None:
        is_command, self._command_follows = self._command_follows, line.startswith("FAILED: ")
        if line.startswith(_STATUS):
            self._count = line.split()[1] + " "
        elif line.startswith(COMPILED):
            _show(self._count + line)
        elif not (
            is_command or line.startswith(("FAILED: ", "ninja: no work", "ninja: build stopped"))
        ):
            _show(line)


def _running(units: Path) -> str:
    jobs = []
    for mark in units.glob("*.running"):
        try:
            jobs.append(f"{mark.read_text()} ({time.time() - mark.stat().st_mtime:.0f} s)")
        except OSError:
            continue
    return f"compiling {', '.join(sorted(jobs))}" if jobs else "linking"


def _show(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
