"""Run a compile through ccache or sccache, without ever trusting a stale hit."""

import os
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.compile.job import ERROR_LINE, Job, killed_by_kernel
from kernel_kiln.compile.shortcuts import REQUEST, compile_directly, has_shortcut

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
    env = {
        **_enabled(job),
        # Depend mode goes by the headers of all nvcc's passes, and skips a preprocessor run.
        "CCACHE_DEPEND": "1",
        "CCACHE_DIRECT": "1",
        "CCACHE_EXTRAFILES": str(_extra_key(job, [])),
        "CCACHE_IGNOREOPTIONS": "--threads=*",
        "CCACHE_SLOPPINESS": "locale",
    }
    # The user's own prefix, such as distcc, wins; PATH cannot take a folder with a colon.
    if "CCACHE_PREFIX" in env or ":" in str(job.records.state):
        return job.compile([ccache, *command], env)
    request_file = job.records.path(job.source, "request")
    request = {"source": job.source, "plain": job.command, "target": str(job.target)}
    more = {"command": command, "may_precompile": may_precompile, "is_edit": job.is_edit}
    storage.save(request_file, request | more)
    # ccache splits the prefix at spaces, so it gets a bare name.
    script = job.records.state / MISS_SCRIPT
    env |= {"CCACHE_PREFIX": script.name, REQUEST: str(request_file)}
    env["PATH"] = f"{env.get('PATH', os.defpath)}:{script.parent}"
    result = job.compile([ccache, *command], env)
    report = storage.load(request_file).get("report")
    if report:
        job.report["ways"] += report["ways"]
        job.report["fell_back"] += report["fell_back"]
    elif result[0] == 0:
        job.report["ways"].append("cache hit")
    return result


def _through_sccache(job: Job, sccache: str, command: list[str], _: bool) -> tuple[int, str]:
    # Older releases hash one of nvcc's preprocessing passes, and miss edits to the others.
    own = (job.source, *job.records.context["headers"]) if job.is_cuda else ()
    key = _extra_key(job, [job.records.input_digest(path) for path in own])
    env = {"SCCACHE_C_CUSTOM_CACHE_BUSTER": key.read_text(), "SCCACHE_EXTRAFILES": str(key)}
    job.report["ways"].append("sccache")
    return job.compile([sccache, *command], job.environment | env)


def _enabled(job: Job) -> dict[str, str]:
    return {name: value for name, value in job.environment.items() if name != "CCACHE_DISABLE"}


def _extra_key(job: Job, more: list[str | None]) -> Path:
    """Neither cache notices a header that shadows another, or a toolkit behind a wrapper."""
    context, path = job.records.context, job.records.path(job.source, "cache-key")
    storage.write_if_changed(path, storage.fingerprint([context["key"], context["headers"], more]))
    return path
