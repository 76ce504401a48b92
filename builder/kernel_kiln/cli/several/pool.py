"""Build kernels side by side, in forks whose compilers share one pool of cores and memory."""

import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import NoReturn

from kernel_kiln.cli.several.kernels import Kernels
from kernel_kiln.compile import reports
from kernel_kiln.compile.launcher.slots import POOL_VARIABLE
from kernel_kiln.settings import Settings
from kernel_kiln.util import Diagnostic, KilnError, diagnostic_of, process, show
from kernel_kiln.util.capacity import available_memory

Build = Callable[[Path, Settings], object]


def build_side_by_side(
    kernels: Kernels, build: Build, settings: Settings
) -> dict[Path, Diagnostic]:
    """Build the remaining kernels, and return the errors, which have been shown."""
    roots, trace, started = kernels.remaining, settings.trace, time.time()
    # Measured now, since later it would lack what the other kernels' jobs have reserved too.
    memory = settings.max_memory or (available_memory() if settings.fits_free_memory else None)
    settings = replace(settings, max_memory=memory, trace=None)
    waiting, running, errors = list(roots), list[_Fork](), {}
    with tempfile.TemporaryDirectory(prefix="kiln-pool-", ignore_cleanup_errors=True) as pool:
        try:
            while waiting or running:
                # Each of these has a source to compile, or else uses a core itself.
                while waiting and len(running) < settings.max_jobs:
                    root = waiting.pop(0)
                    running.append(_Fork(root, kernels.name(root), build, settings, pool))
                ready = wait([each for fork in running for each in fork.descriptors])
                for fork in list(running):
                    fork.pass_output_on()
                    if fork.channel.fileno() in ready:
                        running.remove(fork)
                        if error := fork.finish():
                            errors[fork.root] = error
        finally:
            for fork in running:
                fork.stop()
    if trace:
        folders = [root / settings.build_folder / inner for root in roots for inner in ("", "cpu")]
        reports.write_trace(reports.reports_since(folders, started), trace)
    return errors


class _Fork:
    """One kernel's build. Each line that it prints gets the kernel's name."""

    def __init__(self, root: Path, name: str, build: Build, settings: Settings, pool: str) -> None:
        self.root = root
        self.channel, theirs = Pipe(duplex=False)
        pipes = [os.pipe(), os.pipe()]
        die_with_kiln = process.parent_death_setter(signal.SIGKILL)
        self._pid = process.fork()
        if not self._pid:
            die_with_kiln()
            for number, (reading, writing) in enumerate(pipes, 1):
                os.close(reading)
                os.dup2(writing, number)
            os.environ[POOL_VARIABLE] = pool
            _carry_out(lambda: build(root, settings), theirs)
        theirs.close()
        self._outputs = []
        for number, (reading, writing) in enumerate(pipes, 1):
            os.close(writing)
            self._outputs.append(_Output(reading, number, os.fsencode(f"[{name}] ")))

    @property
    def descriptors(self) -> list[int]:
        return [self.channel.fileno(), *(each.source for each in self._outputs if each.is_open)]

    def pass_output_on(self) -> None:
        # The result, on standard output, follows the progress that led to it.
        for output in reversed(self._outputs):
            output.pass_on()

    def finish(self) -> Diagnostic | None:
        """A daemon may keep the output open, so only the channel says that the build is over."""
        try:
            error: Diagnostic | None = self.channel.recv()
        except EOFError:
            status = process.shell_status(self._close())
            return Diagnostic("tool-failed", f"the build ended with status {status}")
        self._close()
        return error

    def stop(self) -> None:
        os.kill(self._pid, signal.SIGTERM)
        self._close()

    def _close(self) -> int:
        for output in self._outputs:
            output.close()
        self.channel.close()
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


class _Output:
    """Copies whole lines from a pipe, so that those of two builds never mix."""

    def __init__(self, source: int, target: int, prefix: bytes) -> None:
        os.set_blocking(source, False)
        self.source, self._target, self._prefix = source, target, prefix
        self.is_open = True
        self._unfinished = b""

    def pass_on(self) -> None:
        with suppress(BlockingIOError):
            while chunk := os.read(self.source, 1 << 16):
                *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
                self._write(lines)
            self.is_open = False

    def close(self) -> None:
        self.pass_on()
        self._write([self._unfinished] if self._unfinished else [])
        os.close(self.source)

    def _write(self, lines: list[bytes]) -> None:
        # The builds go on if `head` or a pager has seen enough.
        with suppress(BrokenPipeError), os.fdopen(self._target, "wb", closefd=False) as stream:
            stream.writelines(self._prefix + line + b"\n" for line in lines)


def _carry_out(build: Callable[[], object], channel: Connection) -> NoReturn:
    status = 1
    try:
        # Unwinding releases the project's lock, and does not wait for the compilers.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        error = None
        try:
            build()
        except (KilnError, OSError) as raised:
            show(error := diagnostic_of(raised))
        sys.stdout.flush()
        channel.send(error)
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        # The fork may not go on into the command's own code.
        os._exit(status)
