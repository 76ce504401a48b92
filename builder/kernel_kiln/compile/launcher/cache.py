"""Run a compile through ccache or sccache, without ever trusting a stale hit."""

import os
import re
from pathlib import Path

from kernel_kiln.compile.launcher.job import ERROR_LINE, Job, killed_by_kernel
from kernel_kiln.compile.launcher.pipeline import RECEIPT, REQUEST, compile_directly, has_shortcut
from kernel_kiln.util import storage
from kernel_kiln.util.state import UserCache

CACHE_FAILED = "cache-failed"
MISS_SCRIPT = "bin/kiln-cache-miss"


def run_compiler(job: Job, command: list[str], *, may_precompile: bool) -> tuple[int, str]:
    """Return the compiler's status and output. A cache that fails is dropped for this build."""
    failed = job.records.state / CACHE_FAILED
    cache = None if failed.exists() else job.records.context["cache"]
    is_sccache = Path(cache or "").name == "sccache"
    # Nothing can run below sccache, and an edited source is seldom a hit.
    if is_sccache and job.is_edit and has_shortcut(job, may_precompile):
        cache = None
    # PATH cannot take the folder of Kiln's script for ccache then.
    if not is_sccache and ":" in str(job.records.state):
        cache = None
    for stale in (job.target, job.depfile):
        stale.unlink(missing_ok=True)
    complaint = ""
    if cache:
        through = _through_sccache if is_sccache else _through_ccache
        status, complaint = through(job, cache, command, may_precompile)
        job.was_killed = killed_by_kernel(status, complaint)
        is_made = status == 0 and job.target.is_file() and job.depfile.is_file()
        if is_made or job.was_killed or (status != 0 and ERROR_LINE.search(complaint)):
            return status, complaint
    status, output = compile_directly(job, command, may_precompile)
    job.was_killed = killed_by_kernel(status, output)
    if cache and status == 0:
        try:
            failed.touch(exist_ok=False)
        except FileExistsError:
            return status, output
        reason = complaint.strip().rpartition("\n")[2] or "no output"
        output += f"kiln: warning: {cache} failed ({reason}); building without it\n"
    return status, output


def _through_ccache(
    job: Job, ccache: str, command: list[str], may_precompile: bool
) -> tuple[int, str]:
    """On a miss ccache runs `serve_cache_miss`, whose receipt it keeps and shows with each hit."""
    env = {
        **_enabled(job),
        # Depend mode goes by the headers of all nvcc's passes, and skips a preprocessor run.
        "CCACHE_DEPEND": "1",
        "CCACHE_DIRECT": "1",
        "CCACHE_EXTRAFILES": str(_extra_key(job, [])),
        "CCACHE_IGNOREOPTIONS": "--threads=*",
        "CCACHE_SLOPPINESS": "locale",
    }
    # The user's own prefix, such as distcc, runs below Kiln's.
    status, prefix = job.run([ccache, "--get-config", "prefix_command"], env)
    if status != 0:
        return status, prefix
    request_file = job.records.path(job.source, "request")
    request = {"source": job.source, "plain": job.command, "target": str(job.target)}
    more = {"command": command, "may_precompile": may_precompile, "is_edit": job.is_edit}
    storage.save(request_file, request | more | {"prefix": prefix.split()})
    # ccache splits the prefix at spaces, so it gets a bare name.
    script = job.records.state / MISS_SCRIPT
    env |= {"CCACHE_PREFIX": script.name, REQUEST: str(request_file)}
    env["PATH"] = f"{env.get('PATH', os.defpath)}:{script.parent}"

    status, output = job.compile([ccache, *command], env)
    is_hit = status == 0 and "report" not in storage.load(request_file) and job.depfile.is_file()
    # ccache knows nothing of the headers that were absent, or only probed.
    if is_hit and RECEIPT + job.read_inputs().fingerprint not in output:
        is_hit = False
        job.target.unlink(missing_ok=True)
        status, output = job.compile([ccache, *command], env | {"CCACHE_RECACHE": "1"})
    reply = storage.load(request_file)
    if is_hit:
        job.report["ways"].append("cache hit")
    elif "report" in reply:
        job.report["ways"] += reply["report"]["ways"]
        job.report["fell_back"] += reply["report"]["fell_back"]
        job.saw_changes = reply["saw_changes"]
    return 0 if job.saw_changes else status, re.sub(rf"{RECEIPT}\w+\n", "", output)


def _through_sccache(job: Job, sccache: str, command: list[str], _: bool) -> tuple[int, str]:
    # Older releases hash one of nvcc's preprocessing passes, and miss edits to the others.
    headers = job.records.context["headers"] if job.is_cuda else []
    own = [*sorted(map(job.relative, job.text.files)), *headers]
    digests = [job.records.digests.of(job.root / path) for path in own]
    key = _extra_key(job, digests)
    env = {"SCCACHE_C_CUSTOM_CACHE_BUSTER": key.read_text(), "SCCACHE_EXTRAFILES": str(key)}
    # That mode skips the preprocessor, and so misses a header that is new.
    env["SCCACHE_DIRECT"] = "false"
    # Nothing can keep sccache from storing a compile whose input changed meanwhile. So each is in
    # doubt until it has ended well, and one that is still in doubt is made again in its place.
    doubt = UserCache().sccache_doubts / storage.fingerprint([key.read_text(), command])
    if doubt.exists():
        env["SCCACHE_RECACHE"] = "1"
    try:
        storage.write_atomically(doubt, b"")
    except OSError as error:
        return 1, f"cannot write {doubt}: {error.strerror}"
    job.report["ways"].append("sccache")
    status, output = job.compile([sccache, *command], job.environment | env)
    if (
        status == 0
        and job.depfile.is_file()
        and job.read_inputs().are_settled(job.records, job.mark)
    ):
        doubt.unlink(missing_ok=True)
    return status, output


def _enabled(job: Job) -> dict[str, str]:
    return {name: value for name, value in job.environment.items() if name != "CCACHE_DISABLE"}


def _extra_key(job: Job, more: list[str | None]) -> Path:
    """Neither cache notices a header that shadows another, or a toolkit behind a wrapper."""
    context, path = job.records.context, job.records.path(job.source, "cache-key")
    storage.write_if_changed(path, storage.fingerprint([context["key"], context["headers"], more]))
    return path
