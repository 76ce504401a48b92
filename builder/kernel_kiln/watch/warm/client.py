"""Kiln's side of the warm process: start it, ask it for runs, and replace it when it is unfit."""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.util import Diagnostic, KilnError, process, say
from kernel_kiln.watch.warm import (
    Debugging,
    Ended,
    Preload,
    Ready,
    Request,
    Returned,
    Unfit,
    Variables,
    significant,
)
from kernel_kiln.watch.warm.installation import has_changed
from kernel_kiln.watch.warm.remembered import recall, remember

# Returns when the channel has a message. It may raise, which stops the run.
Wait = Callable[[Connection], object]

# The project's folder joins the search path only in a fork.
_START = (
    "import sys; sys.flags.safe_path or sys.path.pop(0); "
    "__import__('kernel_kiln.watch.warm.server').watch.warm.server.main()"
)
# For pytest to tear down its fixtures and print its summary after Ctrl-C.
_SECONDS_TO_FINISH = 5


class Outcome(NamedTuple):
    # Negative if a signal ended the fork.
    status: int
    value: object


class WarmProcess:
    """Calls functions in fresh forks of a Python that has imported pytest and Torch."""

    def __init__(self, folder: Path, wait: Wait, *, is_reused: bool) -> None:
        self._folder, self._wait = folder, wait
        # They pay off only over several runs.
        self._imports_extras = is_reused
        # That of the last request, which the next is likely to have too.
        self.environment = dict(os.environ)
        self._variables = recall(folder, significant(self.environment))
        self._server: _Server | None = None
        self._has_explained = False

    def start(self) -> "_Server":
        """Begin the imports, unless a process that is up to date has done so. This never waits."""
        if self._server and self._server.has_died():
            self.close()
        elif self._server and self._server.is_outdated():
            say("the Python environment changed, so its packages are imported again")
            self.close()
        if not self._server:
            preload = Preload(self._packages(), self._variables)
            self._server = _Server(self._folder, self.environment, preload)
        return self._server

    def _packages(self) -> list[str]:
        packages = ["pytest", "kernel_kiln.testing.hooks", "numpy", "torch"]
        if self._imports_extras:
            # `torch.testing.assert_close` imports it.
            packages.append("sympy")
            # pytest's plugins may import parts of it before the tests set their variables.
            if not self._variables:
                packages.append("kernels")
        return packages

    def call(self, request: Request) -> Outcome:
        usual = significant(request.environment)
        if usual != significant(self.environment):
            self.close()
            self._variables = recall(self._folder, usual)
        self.environment = request.environment
        answer = self.start().ask(request, self._wait)
        if isinstance(answer, Outcome):
            return answer
        if not self._has_explained:
            say(f"{answer.reason}, so pytest starts afresh")
        self._has_explained = True
        if answer.variables is not None:
            self._learn(answer.variables)
        plain = _Server(self._folder, self.environment, Preload([], {}))
        try:
            answer = plain.ask(request, self._wait)
        finally:
            plain.close()
        if isinstance(answer, Unfit):
            raise KilnError(f"cannot start {sys.executable} for pytest", "tool-failed")
        return answer

    def _learn(self, variables: dict[str, Variables]) -> None:
        self.close()
        if variables:
            self._variables |= variables
        else:
            # The process failed, so the next one imports as little and as plainly as it can.
            self._variables, self._imports_extras = {}, False
        kept = {name: each for name, each in self._variables.items() if name != "kernels"}
        remember(self._folder, significant(self.environment), kept)

    def close(self) -> None:
        if server := self._server:
            self._server = None
            server.close()


class _Server:
    """One process that runs `server.py`."""

    def __init__(self, folder: Path, environment: Mapping[str, str], preload: Preload) -> None:
        self._ready: Ready | None = None
        self._is_busy = False
        self._channel, theirs = Pipe()
        with theirs:
            self._process = process.start(
                [sys.executable, "-c", _START, str(theirs.fileno()), str(os.getpgrp())],
                cwd=folder,
                env=environment,
                pass_fds=[theirs.fileno()],
                on_parent_death=signal.SIGTERM,
            )
            self._channel.send(preload)

    def has_died(self) -> bool:
        """One that never got ready would only fail again."""
        return bool(self._ready) and self._process.poll() is not None

    def is_outdated(self) -> bool:
        with suppress(EOFError, ConnectionError):
            if not self._ready and self._channel.poll():
                self._ready = self._channel.recv()
        return bool(self._ready and has_changed(self._ready))

    def ask(self, request: Request, wait: Wait) -> Outcome | Unfit:
        try:
            if not self._ready:
                wait(self._channel)
                self._ready = self._channel.recv()
            self._channel.send(request)
            self._is_busy = True
            return self._follow(wait)
        except (EOFError, ConnectionError):
            return Unfit("the process that imports Torch for the tests has ended", {})
        finally:
            self._stop_fork()

    def _follow(self, wait: Wait) -> Outcome | Unfit:
        value, is_debugging, is_interrupted = None, False, False
        while True:
            try:
                if is_debugging:
                    self._channel.poll(None)
                elif not is_interrupted:
                    wait(self._channel)
                elif not self._channel.poll(_SECONDS_TO_FINISH):
                    raise KeyboardInterrupt
            except KeyboardInterrupt:
                # The terminal has told pytest too. At a debugger's prompt, it only clears the line.
                if is_interrupted:
                    raise
                is_interrupted = not is_debugging
                continue
            match message := self._channel.recv():
                case Debugging():
                    is_debugging, is_interrupted = True, False
                case Ended(status):
                    self._is_busy = False
                    if is_interrupted:
                        raise KeyboardInterrupt
                    return Outcome(status, value)
                case _ if is_interrupted:
                    raise KeyboardInterrupt
                case Returned():
                    value = message.value
                case Unfit():
                    return message
                case Diagnostic():
                    raise KilnError(message)

    def _stop_fork(self) -> None:
        if self._is_busy:
            self._is_busy = False
            with suppress(EOFError, ConnectionError):
                self._channel.send(None)
                while not isinstance(self._channel.recv(), Ended):
                    pass

    def close(self) -> None:
        self._channel.close()
        self._process.terminate()
        self._process.wait()
