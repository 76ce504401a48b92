"""Run work in a fork, and end all that it started, however the work or Kiln ends."""

import ctypes
import os
import select
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from kernel_kiln.util import process

_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
# Seconds from SIGTERM to SIGKILL, and to giving up on a process that cannot be killed.
_GRACE, _PATIENCE = 1, 10


class Keeper:
    """Makes this process the one that cleans up after its forks.

    It adopts their orphans. It also leaves Kiln's process group, to outlive a signal to the whole
    group. Its forks go back there, since that group has the terminal.
    """

    def __init__(self, channel: Connection, group: int) -> None:
        self._channel, self._group = channel, group
        self._child = 0
        self._status: int | None = None
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
        # A group that began outside this container has no number here, and so no way back.
        if group:
            os.setpgid(0, 0)

    def fork(self, *, lingers: bool = False) -> int | None:
        """Return None in the fork. Here, return its status once all its processes have ended.

        A message on the channel stops the fork. So does the channel's end, which is Kiln's death.
        With `lingers`, what a successful fork leaves running goes on until then.
        """
        signals, wakeup = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        heard = [each for each in _STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
        usual = {each: signal.signal(each, lambda *_: None) for each in (*heard, signal.SIGCHLD)}
        signal.set_wakeup_fd(wakeup)
        die_with_keeper = process.parent_death_setter(signal.SIGKILL)
        try:
            self._status, self._child = None, process.fork()
            if not self._child:
                die_with_keeper()
                if self._group:
                    os.setpgid(0, self._group)
                return None
            self._wait(signals, lingers)
            self._end_descendants()
            return -signal.SIGKILL if self._status is None else self._status
        finally:
            signal.set_wakeup_fd(-1)
            for number, handler in usual.items():
                signal.signal(number, handler)
            os.close(signals)
            os.close(wakeup)

    def _wait(self, signals: int, lingers: bool) -> None:
        while self._status is None or (lingers and self._status == 0 and self._living(set())):
            ready, _, _ = select.select([signals, self._channel.fileno()], [], [])
            if ready != [signals] or set(os.read(signals, 512)) != {signal.SIGCHLD}:
                return
            self._reap()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    self._status = os.waitstatus_to_exitcode(ended[1])

    def _end_descendants(self) -> None:
        """SIGTERM comes first, so that compilers remove their files and a build unlocks."""
        started, told = time.monotonic(), set[int]()
        while (living := self._living(told)) and time.monotonic() < started + _PATIENCE:
            is_late = time.monotonic() > started + _GRACE
            for pid in living:
                if is_late or pid not in told:
                    with suppress(OSError):
                        os.kill(pid, signal.SIGKILL if is_late else signal.SIGTERM)
            told.update(living)
            time.sleep(0.005)

    def _living(self, told: set[int]) -> list[int]:
        """Parents come first. Daemons are left out: sccache's server has other users."""
        self._reap()
        heads = [self._child] if self._status is None else []
        for pid in process.children(os.getpid()):
            if pid != self._child and (pid in told or os.getsid(pid) == os.getsid(0)):
                heads.append(pid)
        return [pid for head in heads for pid in (head, *process.descendants(head))]
