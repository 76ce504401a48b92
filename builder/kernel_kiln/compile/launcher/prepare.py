"""Make the precompiled headers that a build's launchers asked for, while its user reads on."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from kernel_kiln.compile import caches
from kernel_kiln.compile.inputs import find_inputs
from kernel_kiln.compile.launcher.job import compiler_environment
from kernel_kiln.compile.launcher.precompiled_header import Order
from kernel_kiln.compile.launcher.slots import try_lock, turn_in_pool
from kernel_kiln.compile.records import Records
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.depfiles import read_depfile
from kernel_kiln.util import BuildState, KilnError, UnitFile, process, storage
from kernel_kiln.util.state import PrecompiledFiles

_POLL_SECONDS = 0.05


def fill_orders(folder: Path, cache_size: int) -> None:
    """The cache may be full, or the folder removed meanwhile. That costs only time."""
    state = BuildState(folder)
    with suppress(OSError, KilnError), turn_in_pool(), state.preparing.open("w") as lock:
        # One that waits will fill these orders too, so quick builds pile up no processes.
        with state.preparing.with_suffix(".next").open("w") as place_in_line:
            if not try_lock(place_in_line):
                return
            fcntl.flock(lock, fcntl.LOCK_EX)
        while paths := state.unit_files(UnitFile.ORDER):
            # The source that was saved last is the likeliest to be saved again.
            path = max(paths, key=lambda path: path.stat().st_mtime_ns)
            order: Order | None = storage.load(path)
            if order and storage.load(state.context):
                with suppress(OSError):
                    _fill(order, path, Records.of_folder(folder))
                caches.trim_to(cache_size, state)
            if storage.load(path) == order:
                path.unlink(missing_ok=True)


def _fill(order: Order, path: Path, records: Records) -> None:
    files = PrecompiledFiles(Path(order["folder"]))
    if order["context"] != records.context["key"]:
        return
    # Its parents could be those of a build folder that was removed meanwhile.
    files.folder.parent.mkdir(parents=order["is_shared"], exist_ok=True)
    files.folder.mkdir(exist_ok=True)
    if order["is_shared"]:
        caches.note_use(records.state, files.folder)
    with files.lock.open("w") as lock:
        # Another project is making it, or another source's order has.
        if not try_lock(lock) or files.record.exists():
            return
        status = _compile(order, path, files, records)
        if status == 0:
            _keep(order, files, records)
        # A lack of memory or disk space may pass, and so is not remembered.
        elif status is not None and ERROR_LINE.search(files.log.read_text(errors="replace")):
            files.failed.touch()
        files.partial.unlink(missing_ok=True)


def _compile(order: Order, path: Path, files: PrecompiledFiles, records: Records) -> int | None:
    """None if the order was withdrawn."""
    root = records.context["root"]
    # A new file, in case the compiler of a killed run still writes to the old one.
    files.partial.unlink(missing_ok=True)
    files.compiled.unlink(missing_ok=True)
    storage.write_atomically(files.header, os.fsencode(order["preamble"]))
    header = str(files.header).removeprefix(f"{root}/")
    command = [*order["flags"], "-x", "c++-header", "-c", header]
    command += ["-MD", "-MF", str(files.depfile), "-o", str(files.partial)]
    env = compiler_environment(records.context) | order["variables"]
    with files.log.open("wb") as log:
        compiler = process.start(command, cwd=root, env=env, stdout=log, stderr=log)
    try:
        while compiler.poll() is None:
            if not path.exists():
                return None
            time.sleep(_POLL_SECONDS)
    finally:
        process.stop(compiler)
    return compiler.returncode


def _keep(order: Order, files: PrecompiledFiles, records: Records) -> None:
    paths = [path for path in read_depfile(files.depfile) if files.header.name not in path]
    if records.own_files(paths):
        files.failed.touch()
        return
    # Without its folder of trimmed headers, gcc has read the whole ones.
    named = [Path(records.absolute(flag)) for flag in order["flags"]]
    has_trimmed = all(path.is_dir() for path in named if path.parent == records.state.trimmed)
    inputs = find_inputs(records, order["flags"], paths)
    if not (has_trimmed and inputs.are_unchanged_since(records, files.header)):
        return
    files.partial.replace(files.compiled)
    record = {
        "listed": paths,
        "inputs": inputs.digests,
        "shadowing": records.shadowing_headers(list(inputs.digests)),
        "lookups": inputs.lookups,
        "size": files.compiled.stat().st_size,
    }
    storage.save(files.record, record)
