"""The warm process's own side: import, and then fork for each request."""

import bdb
import gc
import importlib
import os
import runpy
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from kernel_kiln.util import KilnError, diagnostic_of, process
from kernel_kiln.watch.keeper import Keeper
from kernel_kiln.watch.warm import Debugging, Ended, Ready, Request, Returned, Unfit
from kernel_kiln.watch.warm.installation import installed, statuses
from kernel_kiln.watch.warm.preload import Preloaded, set_environment


def main() -> None:
    descriptor, group = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    channel = Connection(descriptor)
    keeper = Keeper(channel, group)
    try:
        before = installed(sys.path)
        preloaded = Preloaded(channel.recv())
        # The collector then skips these objects, which makes pytest end much sooner.
        gc.freeze()
        channel.send(Ready(statuses(preloaded.files.values()), sys.path, before))
        request = _serve(channel, keeper)
    except Exception as error:
        # Kiln has gone, or it will start pytest plainly, which shows a broken package's error.
        process.log(f"the warm process ends: {error!r}")
        os._exit(1)
    _carry_out(request, channel, preloaded)


def run_pytest(arguments: list[str]) -> None:
    """As `python -m pytest` does, which ends with SystemExit."""
    sys.argv[1:] = arguments
    sys.orig_argv[1:] = ["-m", "pytest", *arguments]
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)


def _serve(channel: Connection, keeper: Keeper) -> Request:
    """This returns only in a fork."""
    while True:
        request: Request | None = channel.recv()
        if request:
            status = keeper.fork()
            if status is None:
                return request
            channel.send(Ended(status))


def _carry_out(request: Request, channel: Connection, preloaded: Preloaded) -> None:
    def give_up(unfit: Unfit) -> NoReturn:
        channel.send(unfit)
        os._exit(1)

    set_environment(request.environment)
    if request.folder:
        os.chdir(request.folder)
    if request.is_users:
        if not sys.flags.safe_path:
            sys.path.insert(0, str(Path.cwd()))
        importlib.invalidate_caches()
        preloaded.enter_fork(give_up)
        _report_debuggers(channel)
    try:
        channel.send(Returned(request.function()))
    except (KilnError, OSError) as error:
        channel.send(diagnostic_of(error))


def _report_debuggers(channel: Connection) -> None:
    """pdb, ipdb and pudb all call this as they start."""
    reset = bdb.Bdb.reset

    def report_and_reset(self: bdb.Bdb) -> None:
        channel.send(Debugging())
        reset(self)

    bdb.Bdb.reset = report_and_reset  # type: ignore[method-assign]
