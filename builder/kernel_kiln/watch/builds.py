"""Build in a fork that a save can stop, and decide whether it should."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn, TypeVar

from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.util import (
    STATE_FOLDER,
    BuildState,
    Diagnostic,
    KilnError,
    UnitFile,
    diagnostic_of,
    process,
    storage,
)
from kernel_kiln.watch.files import absolute
from kernel_kiln.watch.keeper import Keeper
from kernel_kiln.watch.warm import Ended, Returned

T = TypeVar("T")

_CONFIGURATION = ("/build.toml", "/CMakeLists.txt")
_NOT_COMPILED = (".py", ".toml", ".ini")
# A compile that is still wanted, and has run this long, gets to finish.
_WORTH_KEEPING_NS = 5_000_000_000


def in_fork(build: Callable[[], T], wait: Callable[[Connection], object]) -> T:
    """Return what `build` does. If `wait` raises, the build and its compilers are stopped."""
    channel, theirs = Pipe()
    group = os.getpgrp()
    if not (keeper := process.fork()):
        channel.close()
        _keep(build, theirs, group)
    theirs.close()
    try:
        wait(channel)
        message = channel.recv()
    except EOFError:
        message = Ended(-signal.SIGKILL)
    finally:
        # The keeper takes this as the order to stop.
        channel.close()
        os.waitpid(keeper, 0)
    if isinstance(message, Ended):
        status = process.shell_status(message.status)
        problem = f"the build ended with status {status}"
        raise KilnError(f"{problem}; save a file to try again", "tool-failed")
    if isinstance(message, Diagnostic):
        raise KilnError(message)
    value: T = message.value
    return value


def _keep(build: Callable[[], object], channel: Connection, group: int) -> NoReturn:
    try:
        status = Keeper(channel, group).fork()
        channel.send(_build(build) if status is None else Ended(status))
    finally:
        # Neither fork may go on into the watch's own code.
        os._exit(0)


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


def is_unwanted(roots: list[Path], edits: Mapping[str, int], began_ns: int) -> bool:
    """Whether a running build is better begun again, given when each file was edited.

    A build that goes on compiles an edited source again by itself, so this affects only speed.
    """
    if any(path.endswith(_CONFIGURATION) for path in edits):
        return True
    edits = {path: when for path, when in edits.items() if not path.endswith(_NOT_COMPILED)}
    has_stale_compile = False
    for root in roots if edits else ():
        for mark, source, started in _running_compiles(root, began_ns):
            later = {path for path, when in edits.items() if when >= started}
            if later and _reads_any(root, mark, source, later):
                has_stale_compile = True
            elif time.time_ns() - started > _WORTH_KEEPING_NS:
                return False
    return has_stale_compile


def _running_compiles(root: Path, began_ns: int) -> Iterator[tuple[Path, str, int]]:
    for pattern in ("_cmake_build*", "_cmake_build*/*"):
        for state in root.glob(f"{pattern}/{STATE_FOLDER}"):
            for mark in BuildState(state.parent).unit_files(UnitFile.RUNNING):
                with suppress(OSError):
                    # An older one was left by a build that was stopped.
                    if (started := mark.stat().st_ctime_ns) >= began_ns:
                        yield mark, os.fsdecode(mark.read_bytes()), started


def _reads_any(root: Path, mark: Path, source: str, paths: set[str]) -> bool:
    if absolute(root, source) in paths:
        return True
    if record := storage.load(mark.with_suffix(f".{UnitFile.RECORD}")):
        return any(absolute(root, path) in paths for path in record["inputs"])
    # It has never been compiled, so it may read any header.
    return any(Path(path).suffix not in LANGUAGES for path in paths)
