"""After a build, have the precompiled headers made that its next edits will want."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from kernel_kiln.compile.launcher.slots import try_lock
from kernel_kiln.compile.objects import HOOK
from kernel_kiln.settings import Settings
from kernel_kiln.util import BuildState, UnitFile, process, say, storage


def prepare_next_edits(folder: Path, settings: Settings) -> None:
    orders = BuildState(folder).unit_files(UnitFile.ORDER)
    command = [*HOOK, "prepare", str(folder), str(settings.cache_size)]
    if orders and settings.background:
        process.start_detached(command, cwd="/", preexec_fn=lambda: os.nice(19))
        return
    # An earlier build's process fills these too, and may take long on a busy machine.
    if not orders or _is_preparing(folder):
        return
    # The user waits, which pays only for a source that is being edited.
    edited = []
    for path in orders:
        if (order := storage.load(path)) and order["is_edit"]:
            edited.append(order["source"])
        else:
            path.unlink(missing_ok=True)
    if edited:
        say(f"precompiling the headers of {', '.join(edited)}, to speed up the next edits")
        process.run(command, timeout=None, output="shown")


def _is_preparing(folder: Path) -> bool:
    with BuildState(folder).preparing.open("a") as lock:
        return not try_lock(lock)


def stop_preparing(folder: Path) -> None:
    """Withdraw the orders, and wait until their compiler has stopped."""
    state = BuildState(folder)
    for path in state.unit_files(UnitFile.ORDER):
        path.unlink(missing_ok=True)
    with suppress(OSError), state.preparing.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
