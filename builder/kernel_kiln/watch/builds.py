"""Build in a fork that a save can stop."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn, TypeVar

from kernel_kiln.util import Diagnostic, KilnError, diagnostic_of, process
from kernel_kiln.watch.keeper import Keeper
from kernel_kiln.watch.warm import Ended, Returned

T = TypeVar("T")


class Builds:
    """What a build leaves running, to prepare for the next edit, lasts as long as the watch."""

    def __init__(self) -> None:
        # Closing a keeper's channel tells it to stop.
        self._keepers: dict[int, Connection] = {}

    def run(self, build: Callable[[], T], wait: Callable[[Connection], object]) -> T:
        """Return what `build` does. If `wait` raises, the build and its compilers are stopped."""
        channel, theirs = Pipe()
        group = os.getpgrp()
        if not (keeper := process.fork()):
            for each in (channel, *self._keepers.values()):
                each.close()
            _keep(build, theirs, group)
        self._keepers[keeper] = channel
        theirs.close()
        try:
            wait(channel)
            message = channel.recv()
        except EOFError:
            message = Ended(-signal.SIGKILL)
        except BaseException:
            self._stop(keeper)
            raise
        if isinstance(message, Ended):
            problem = f"the build ended with status {process.shell_status(message.status)}"
            raise KilnError(f"{problem}; save a file to try again", "tool-failed")
        if isinstance(message, Diagnostic):
            raise KilnError(message)
        value: T = message.value
        return value

    def reap(self) -> None:
        for ended in [pid for pid in self._keepers if os.waitpid(pid, os.WNOHANG)[0]]:
            self._keepers.pop(ended).close()

    def close(self) -> None:
        for keeper in list(self._keepers):
            self._stop(keeper)

    def _stop(self, keeper: int) -> None:
        self._keepers.pop(keeper).close()
        os.waitpid(keeper, 0)


def _keep(build: Callable[[], object], channel: Connection, group: int) -> NoReturn:
    exit_status = 1
    try:
        status = Keeper(channel, group).fork(lingers=True)
        channel.send(_build(build) if status is None else Ended(status))
        exit_status = 0
    finally:
        # Neither fork may go on into the watch's own code.
        os._exit(exit_status)


def _build(build: Callable[[], object]) -> Returned | Diagnostic | Ended:
    # Unwinding releases the project's lock, which a compiler cache's daemon may have inherited.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        return Returned(build())
    except (KilnError, OSError) as error:
        return diagnostic_of(error)
    except Exception:
        traceback.print_exc()
        return Ended(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.stdout.flush()
