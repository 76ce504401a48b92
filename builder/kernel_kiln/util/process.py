"""Every child process starts here, so that each is logged and none waits for ever by accident."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kernel_kiln.util.console import warn
from kernel_kiln.util.diagnostics import KilnError

Command = Sequence[str | Path]
Process = subprocess.Popen[bytes]
DEVNULL, PIPE, STDOUT = subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT

# Seconds for a program that only answers a question. A cluster's file system can be this slow.
QUERY_LIMIT = 600
LOG_VARIABLE = "KILN_DEBUG_LOG"
_PR_SET_PDEATHSIG = 1
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")

# Kiln's own children write to the same log, from other folders.
if os.environ.get(LOG_VARIABLE, "-") not in ("", "-"):
    os.environ[LOG_VARIABLE] = str(Path(os.environ[LOG_VARIABLE]).absolute())


class Finished(NamedTuple):
    # Negative if a signal ended the process.
    status: int
    stdout: str
    stderr: str


def capture(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    stderr_too: bool = False,
    timeout: float | None = QUERY_LIMIT,
) -> str:
    """Return what `command` prints, or raise with its own words if it fails."""
    status, stdout, stderr = run(command, env=env, timeout=timeout)
    if status != 0:
        output = (stderr or stdout).strip()
        raise KilnError(f"`{_shown(command)}` failed with status {status}: {output}", "tool-failed")
    return stdout + stderr if stderr_too else stdout


def run(
    command: Command,
    *,
    timeout: float | None,
    output: Literal["separate", "merged", "stdout", "shown"] = "separate",
    errors: str = "replace",
    **options: Any,
) -> Finished:
    """Run `command` to its end, or stop it and raise after `timeout` seconds.

    Its output is kept as two texts or merged into one; or only standard output is kept; or all
    is shown, and then it may read the terminal too. `options` are those of `start`.
    """
    streams = {
        "separate": {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE},
        "merged": {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT},
        "stdout": {"stdout": PIPE},
        "shown": {},
    }[output]
    started = time.monotonic()
    with start(command, **streams | options) as process:
        try:
            printed = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            stop(process, signal.SIGKILL)
            problem = f"`{_shown(command)}` did not end in {timeout:g} s, so Kiln stopped it"
            raise KilnError(problem, "tool-timeout") from None
        except BaseException:
            process.kill()
            raise
    seconds = time.monotonic() - started
    log(f"process {process.pid} ended with {process.returncode} after {seconds:.2f} s")
    stdout, stderr = ((text or b"").decode(errors=errors) for text in printed)
    return Finished(process.returncode, stdout, stderr)


def start(command: Command, *, on_parent_death: int | None = None, **options: Any) -> Process:
    """`options` are Popen's. The process gets the signal `on_parent_death` if Kiln is killed."""
    words = [str(word) for word in command]
    if on_parent_death:
        options["preexec_fn"] = parent_death_setter(on_parent_death)
    try:
        process = subprocess.Popen(words, **options)
    except OSError as error:
        raise KilnError(f"cannot run {words[0]}: {error.strerror}", "tool-missing") from error
    log(f"process {process.pid} started in {options.get('cwd') or '.'}: {shlex.join(words)}")
    return process


def start_detached(command: Command, **options: Any) -> int:
    """Start work that outlasts Kiln, in a group of its own, and return that group's number.

    It holds no pipe of Kiln's, and gets no later Ctrl-C. It stays in the session, since only there
    does a low priority count against other programs.
    """
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), DEVNULL)
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        return start(command, process_group=0, **quiet | options).pid


def fork() -> int:
    """As `os.fork`, for a process with no threads but those of a BLAS, which survives it."""
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        log(f"process {pid} forked")
    return pid


def parent_death_setter(number: int) -> Callable[[], object]:
    """Return a function whose caller gets this signal when its parent dies."""
    import ctypes

    # Looked up now, since little is safe between fork and exec.
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, number)


def stop(process: Process, number: int = signal.SIGTERM) -> None:
    """End a process and its descendants. gcc's driver, for one, passes no signal on."""
    if process.poll() is None:
        for descendant in descendants(process.pid):
            with suppress(OSError):
                os.kill(descendant, number)
        process.send_signal(number)
    process.wait()


def shell_status(status: int) -> int:
    """The exit status that a shell reports for a child's."""
    return 128 - status if status < 0 else status


def log(message: str) -> None:
    """Add a line to the file that KILN_DEBUG_LOG names, or to standard error if that is `-`."""
    if not (destination := os.environ.get(LOG_VARIABLE)):
        return
    line = f"{time.strftime('%H:%M:%S')} [{os.getpid()}] {_URL_CREDENTIALS.sub('', message)}\n"
    if destination == "-":
        sys.stderr.write(line)
        return
    try:
        with Path(destination).open("a", errors="backslashreplace") as file:
            file.write(line)
    except OSError as error:
        # The process has started, so this is no time to fail.
        del os.environ[LOG_VARIABLE]
        warn(f"cannot write {LOG_VARIABLE}'s {destination}: {error.strerror}", "bad-setting")


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, listing.read_text().split())
    return found


def descendants(pid: int) -> list[int]:
    return [each for child in children(pid) for each in (child, *descendants(child))]


def _shown(command: Command) -> str:
    return shlex.join(map(str, command))
