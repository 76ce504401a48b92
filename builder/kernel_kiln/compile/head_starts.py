"""Under a watch, keep a cicc waiting that has parsed a source's headers, for its next edit.

Its input ends with an #include of a named pipe, and opening that blocks. The next launcher writes
the rest of the edited source there: see launcher/split/head_start.py. Each process serves once.
"""

import fcntl
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from kernel_kiln.compile.launcher.job import compiler_environment
from kernel_kiln.compile.launcher.slots import try_lock
from kernel_kiln.compile.records import Context
from kernel_kiln.util import BuildState, KilnError, process, storage

# Each holds about 600 MB.
MOST = 4
# Whoever needs the status is not the parent. The pipe must not outlast its reader.
# A watch that ends signals every new process too, so `rm` must ignore that.
_WRAPPER = """\
trap 'trap "" TERM; rm -f "$0/rest.ii" "$0/pipe"' EXIT; trap exit TERM HUP
"$@"; echo $? > "$0/status"
"""


class Order(TypedDict):
    # Of the command, and of the text that it has read.
    key: str
    context: str
    words: list[str]
    # Beside the launcher's own.
    variables: dict[str, str]


class HeadStart:
    """The folder and the process of one source and architecture. Hold the project's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.order = folder / "order.json"
        self.start_of_text = folder / "start.ii"
        self.rest_of_text = folder / "rest.ii"
        # A second name of that, while it is a pipe.
        self.pipe = folder / "pipe"
        self.log = folder / "cicc.log"
        self.status = folder / "status"
        self._started = folder / "started.json"
        self._lock = folder / "lock"

    def is_running(self) -> bool:
        with suppress(FileNotFoundError), self._lock.open() as lock:
            return not try_lock(lock)
        return False

    def is_waiting(self, key: str) -> bool:
        started = storage.load(self._started) or {}
        return started.get("key") == key and self.rest_of_text.is_fifo() and self.is_running()

    def start(self, order: Order, context: Context) -> None:
        self.stop()
        for path in (self.status, self.rest_of_text, self.pipe):
            path.unlink(missing_ok=True)
        os.mkfifo(self.pipe)
        self.rest_of_text.hardlink_to(self.pipe)
        with self._lock.open("w") as lock, self.log.open("wb") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            pid = process.start_detached(
                ["/bin/sh", "-c", _WRAPPER, self.folder, *order["words"]],
                cwd=context["root"],
                env=compiler_environment(context) | order["variables"],
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
            )
        storage.save(self._started, {"key": order["key"], "group": pid})

    def stop(self) -> None:
        """While the lock is held, the group's number is still that of this process."""
        if self.is_running() and (started := storage.load(self._started)):
            with suppress(OSError):
                os.killpg(started["group"], signal.SIGKILL)
        self._started.unlink(missing_ok=True)
        # A process that is still ending keeps the old file.
        self._lock.unlink(missing_ok=True)


def start_ordered(folder: Path) -> None:
    """For the sources that were compiled last. Any trouble with this costs only time."""
    state = BuildState(folder)
    context: Context | None = storage.load(state.context)
    paths = sorted(state.head_starts.glob("*"), key=lambda path: -path.stat().st_mtime_ns)
    for rank, head_start in enumerate(map(HeadStart, paths)):
        order: Order | None = storage.load(head_start.order)
        if rank >= MOST or not (order and context) or order["context"] != context["key"]:
            head_start.stop()
            storage.discard(head_start.folder)
        elif not head_start.is_waiting(order["key"]):
            with suppress(OSError, KilnError):
                head_start.start(order, context)
