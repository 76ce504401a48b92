"""The stage that compiles through ccache or sccache, without ever trusting a stale hit."""

import os
import re
from pathlib import Path

from kernel_kiln.compile.launcher import precompile
from kernel_kiln.compile.launcher.compiler import full_command
from kernel_kiln.compile.launcher.job import Below, Job, Request, Result
from kernel_kiln.compile.launcher.split import stage as split
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.util import Diagnostic, UnitFile, UserCache, storage

# The variable that names the request's file for cache_miss.py.
REQUEST_VARIABLE = "KILN_CACHE_REQUEST"
# Starts the line, kept with each object in ccache, that has a hash of all its inputs.
RECEIPT = "kiln-inputs "


def applies(job: Job, request: Request) -> bool:
    cache, state = job.records.context["cache"], job.records.state
    if not cache or state.cache_failed.exists():
        return False
    # A cache would take a few of the kernels for all of them.
    if job.is_nvcc and job.records.context["focus"]:
        return False
    if Path(cache).name == "sccache":
        # No stage can run below sccache, and an edited source is seldom a hit.
        is_faster_without = split.applies(job, request) or precompile.applies(job, request)
        return not (job.is_edit and is_faster_without)
    # ccache finds Kiln's script through PATH, which cannot hold a colon.
    return ":" not in str(state.path)


def run(job: Job, request: Request, below: Below) -> Result:
    """A cache that fails is dropped for the rest of this build."""
    cache = job.records.context["cache"] or ""
    through = _through_sccache if Path(cache).name == "sccache" else _through_ccache
    cached = through(job, cache, request)
    if cached.status == 0 and job.target.is_file() and job.depfile.is_file():
        return cached
    if cached.was_killed or (cached.status != 0 and ERROR_LINE.search(cached.output)):
        return cached

    result = below(request)
    if result.status != 0:
        return result
    try:
        job.records.state.cache_failed.touch(exist_ok=False)
    except FileExistsError:
        return result
    reason = cached.output.strip().rpartition("\n")[2] or "no output"
    warning = Diagnostic("cache-failed", f"{cache} failed ({reason}); building without it")
    return result._replace(output=f"{result.output}kiln: {warning.as_warning().labelled()}\n")


def _through_ccache(job: Job, ccache: str, request: Request) -> Result:
    env = {name: value for name, value in job.environment.items() if name != "CCACHE_DISABLE"}
    env |= {
        # Depend mode goes by the headers of all nvcc's passes, and skips a preprocessor run.
        "CCACHE_DEPEND": "1",
        "CCACHE_DIRECT": "1",
        "CCACHE_EXTRAFILES": str(_extra_key(job, [])),
        "CCACHE_IGNOREOPTIONS": "--threads=*",
        "CCACHE_SLOPPINESS": "locale",
    }
    # The user's own prefix, such as distcc, runs below Kiln's.
    prefix = job.run([ccache, "--get-config", "prefix_command"], env)
    if prefix.status != 0:
        return prefix
    mailbox = job.file(UnitFile.CACHE_REQUEST)
    facts = [job.source, job.command, str(job.target), job.is_edit]
    storage.save(mailbox, {"job": facts, "request": request, "prefix": prefix.output.split()})
    # ccache splits the prefix at spaces, so it gets a bare name.
    script = job.records.state.cache_miss_script
    env |= {"CCACHE_PREFIX": script.name, REQUEST_VARIABLE: str(mailbox)}
    env["PATH"] = f"{env.get('PATH', os.defpath)}:{script.parent}"

    command = full_command(job, [ccache, *request.command])
    result = job.run(command, env)
    if result.status == 0 and "reply" not in storage.load(mailbox) and job.depfile.is_file():
        # ccache knows nothing of the headers that were absent, or only probed.
        if RECEIPT + job.read_inputs().fingerprint in result.output:
            return _without_receipt(result).using(Strategy.CACHE_HIT)
        job.target.unlink(missing_ok=True)
        result = job.run(command, env | {"CCACHE_RECACHE": "1"})

    if reply := storage.load(mailbox).get("reply"):
        result = result._replace(
            # The compile failed only so that ccache would not keep it.
            status=0 if reply["inputs_changed"] else result.status,
            strategies=tuple(map(Strategy, reply["strategies"])),
            fallbacks=tuple(reply["fallbacks"]),
            inputs_changed=reply["inputs_changed"],
            time_spent=reply["time_spent"],
        )
    return _without_receipt(result)


def _without_receipt(result: Result) -> Result:
    return result._replace(output=re.sub(rf"{RECEIPT}\w+\n", "", result.output))


def _through_sccache(job: Job, sccache: str, request: Request) -> Result:
    # Older releases hash one of nvcc's preprocessing passes, and miss edits to the others.
    headers = job.records.context["headers"] if job.is_nvcc else []
    own = [*sorted(map(job.relative, job.text.files)), *headers]
    key = _extra_key(job, [job.records.digests.of(job.root / path) for path in own])
    env = {"SCCACHE_C_CUSTOM_CACHE_BUSTER": key.read_text(), "SCCACHE_EXTRAFILES": str(key)}
    # That mode skips the preprocessor, and so misses a header that is new.
    env["SCCACHE_DIRECT"] = "false"

    # Nothing can keep sccache from storing a compile whose input changed meanwhile. So each is in
    # doubt until it has ended well, and one that is still in doubt is made again in its place.
    doubt = UserCache().sccache_doubts / storage.fingerprint([key.read_text(), request.command])
    if doubt.exists():
        env["SCCACHE_RECACHE"] = "1"
    try:
        storage.write_atomically(doubt, b"")
    except OSError as error:
        return Result(1, f"cannot write {doubt}: {error.strerror}")
    result = job.run(full_command(job, [sccache, *request.command]), job.environment | env)
    is_made = result.status == 0 and job.depfile.is_file()
    if is_made and job.read_inputs().are_unchanged_since(job.records, job.mark):
        doubt.unlink(missing_ok=True)
    return result.using(Strategy.SCCACHE)


def _extra_key(job: Job, more: list[str | None]) -> Path:
    """Neither cache notices a header that shadows another, or a toolkit behind a wrapper."""
    context, path = job.records.context, job.file(UnitFile.CACHE_KEY)
    storage.write_if_changed(path, storage.fingerprint([context["key"], context["headers"], more]))
    return path
