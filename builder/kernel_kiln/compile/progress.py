"""Run Ninja or Make, and show what it is doing in a few lines."""

import os
import select
import signal
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernel_kiln.compile.reports import COMPILED
from kernel_kiln.util import BuildState, UnitFile, process, some_of

# The silence before a "still" line doubles each time, so that a long build does not fill a log.
_FIRST_WAIT, _LONGEST_WAIT = 10, 300
_NINJA_STATUS = "kiln-status "
_CHATTER = (
    _NINJA_STATUS,
    "FAILED: ",
    "ninja: no work",
    "ninja: build stopped",
    "-- Configuring done",
    "-- Generating done",
    "-- Build files have been written",
)
_KEPT_BYTES = 8 << 20


class Progress:
    """Shows the compilers' words and counts their sources, and drops the build tool's words.

    Ninja's own count would include the launchers that find nothing to compile.
    """

    def __init__(self, state: BuildState, activity: str, expected: Collection[str] = ()) -> None:
        self._state, self._activity = state, activity
        self._waiting, self._done = set(expected), 0
        self._command_follows = False
        self.patience = _FIRST_WAIT

    def take(self, line: str) -> None:
        is_command, self._command_follows = self._command_follows, line.startswith("FAILED: ")
        if line.startswith(COMPILED):
            self._waiting.discard(line.removeprefix(COMPILED).rpartition(" (")[0])
            self._done += 1
            _show(f"[{self._done}/{self._done + len(self._waiting)}] {line}")
        elif not (is_command or line.startswith(_CHATTER)):
            _show(line)

    def break_silence(self) -> None:
        """Name the jobs that have run longest."""
        jobs = []
        for mark in self._state.unit_files(UnitFile.RUNNING):
            with suppress(OSError):
                jobs.append((time.time() - mark.stat().st_mtime, mark.read_text()))
        names = [f"{name} ({seconds:.0f} s)" for seconds, name in sorted(jobs, reverse=True)]
        _show(f"still {self._activity} {some_of(names, 3)}".rstrip())
        self.patience = min(2 * self.patience, _LONGEST_WAIT)


def run_build_tool(
    command: list[str], folder: Path, env: dict[str, str], progress: Progress
) -> str | None:
    """Return None if it succeeded, or else all that it and the compilers said."""
    state = BuildState(folder)
    for leftover in state.unit_files(UnitFile.RUNNING):
        leftover.unlink(missing_ok=True)
    with (
        _message_pipe(state.messages) as messages,
        process.start(
            command,
            cwd=folder,
            env={**env, "NINJA_STATUS": _NINJA_STATUS},
            stdin=process.DEVNULL,
            stdout=process.PIPE,
            stderr=process.STDOUT,
            # If Kiln is killed, its compilers must not go on writing in the next build's folder.
            # The signal stops them, and any that it misses still holds the project's lock.
            close_fds=False,
            on_parent_death=signal.SIGTERM,
        ) as tool,
    ):
        assert tool.stdout is not None
        watched = [*messages, tool.stdout.fileno()]
        unfinished, said = b"", bytearray()
        while True:
            readable, _, _ = select.select(watched, [], [], progress.patience)
            if not readable:
                progress.break_silence()
                continue
            chunk = os.read(readable[0], 1 << 16)
            said += chunk[: _KEPT_BYTES - len(said)]
            if readable[0] in messages:
                sys.stderr.buffer.write(chunk)
                sys.stderr.flush()
            elif chunk:
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    progress.take(line.decode(errors="replace"))
            else:
                if unfinished:
                    progress.take(unfinished.decode(errors="replace"))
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


def _show(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
