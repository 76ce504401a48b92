"""Run Ninja or Make, and show what it is doing in a few lines."""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernel_kiln.compile.launcher.job import COMPILED, MESSAGES
from kernel_kiln.util.state import STATE_FOLDER

_QUIET_SECONDS = 10
_STATUS = "kiln-status "
_CHATTER = (
    "FAILED: ",
    "ninja: no work",
    "ninja: build stopped",
    "-- Configuring done",
    "-- Generating done",
    "-- Build files have been written",
)
_KEPT_BYTES = 8 << 20
_PR_SET_PDEATHSIG = 1


def run_build_tool(command: list[str], folder: Path, env: dict[str, str]) -> str | None:
    """Return None if it succeeded, or else all that it and the compilers said."""
    units = folder / STATE_FOLDER / "units"
    for leftover in units.glob("*.running"):
        leftover.unlink(missing_ok=True)
    prctl = ctypes.CDLL(None).prctl
    with (
        _message_pipe(folder / STATE_FOLDER / MESSAGES) as messages,
        subprocess.Popen(
            command,
            cwd=folder,
            env={**env, "NINJA_STATUS": f"{_STATUS}[%f/%t] "},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # If Kiln is killed, its compilers must not go on writing in the next build's folder.
            # The signal stops them, and any that it misses still holds the project's lock.
            close_fds=False,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        ) as tool,
    ):
        assert tool.stdout is not None
        display, unfinished, said = _Display(), b"", bytearray()
        sources = [tool.stdout.fileno(), *messages]
        while True:
            readable = select.select(sources, [], [], _QUIET_SECONDS)[0]
            if not readable:
                _show(f"still {_running(units)}")
            elif messages and messages[0] in readable:
                chunk = os.read(messages[0], 1 << 16)
                said += chunk[: _KEPT_BYTES - len(said)]
                sys.stderr.buffer.write(chunk)
                sys.stderr.flush()
            elif chunk := os.read(sources[0], 1 << 16):
                said += chunk[: _KEPT_BYTES - len(said)]
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    display.take(line.decode(errors="replace"))
            else:
                if unfinished:
                    display.take(unfinished.decode(errors="replace"))
                return said.decode(errors="replace") if tool.wait() else None


@contextmanager
def _message_pipe(path: Path) -> Iterator[list[int]]:
    """Yield the descriptor that launchers write to, or none where the file system has no pipes."""
    path.unlink(missing_ok=True)
    try:
        os.mkfifo(path)
    except OSError:
        yield []
        return
    # Open for writing too, so that it does not end each time a launcher closes it.
    descriptor = os.open(path, os.O_RDWR)
    try:
        yield [descriptor]
    finally:
        os.close(descriptor)
        path.unlink(missing_ok=True)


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
        elif not (is_command or line.startswith(_CHATTER)):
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
