"""Run one compiler command through ccache or sccache, without ever trusting a stale hit."""

import os
import re
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.compile.records import STATE_FOLDER, Records
from kernel_kiln.settings import COMPILER_VARIABLES

CACHE_FAILED = "cache-failed"
_DIAGNOSTIC = re.compile(r"(:\d+|\(\d+\)): (fatal |catastrophic )?error")


def run_compiler(
    command: list[str], source: str, records: Records, has_outputs: Callable[[], bool]
) -> tuple[int, str]:
    """Return the compiler's status and output. A cache that fails is dropped for this build."""
    context = records.context
    env = {name: value for name, value in os.environ.items() if name not in COMPILER_VARIABLES}
    env |= context["variables"]
    failed = records.folder / STATE_FOLDER / CACHE_FAILED
    cache = None if failed.exists() else context["cache"]
    complaint = ""
    if cache:
        status, complaint = _run([cache, *command], env | _cache_settings(source, records), records)
        if (status == 0 and has_outputs()) or (status != 0 and _DIAGNOSTIC.search(complaint)):
            return status, complaint
    # The compiler itself may be ccache under another name.
    status, output = _run(command, env | {"CCACHE_DISABLE": "1"}, records)
    if cache and status == 0:
        try:
            failed.touch(exist_ok=False)
        except FileExistsError:
            return status, output
        reason = complaint.strip().rpartition("\n")[2] or "no output"
        output += f"kiln: warning: {cache} failed ({reason}); building without it\n"
    return status, output


def _cache_settings(source: str, records: Records) -> dict[str, str]:
    context = records.context
    # Neither cache notices a header that shadows another, or a toolkit behind a wrapper.
    unseen: list[object] = [context["key"], context["headers"]]
    is_sccache = Path(context["cache"] or "").name == "sccache"
    if is_sccache and source.endswith(".cu"):
        # Older releases hash one of nvcc's preprocessing passes, and miss edits to the others.
        unseen.append([records.input_digest(path) for path in (source, *context["headers"])])
    key = records.path(source, "cache-key")
    storage.write_if_changed(key, storage.fingerprint(unseen))
    if is_sccache:
        return {"SCCACHE_C_CUSTOM_CACHE_BUSTER": key.read_text(), "SCCACHE_EXTRAFILES": str(key)}
    return {
        # Depend mode goes by the headers of all nvcc's passes, and skips a preprocessor run.
        "CCACHE_DEPEND": "1",
        "CCACHE_DIRECT": "1",
        "CCACHE_EXTRAFILES": str(key),
        "CCACHE_IGNOREOPTIONS": "--threads=*",
        "CCACHE_SLOPPINESS": "locale",
    }


def _run(command: list[str], env: dict[str, str], records: Records) -> tuple[int, str]:
    echo = f"{shlex.join(command)}\n" if records.context["show_commands"] else ""
    try:
        result = subprocess.run(
            command,
            cwd=records.context["root"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
    except OSError as error:
        return 127, f"{echo}cannot run {command[0]}: {error.strerror}\n"
    return result.returncode, echo + result.stdout.decode(errors="replace")
