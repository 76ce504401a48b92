"""The stage that compiles with trimmed headers, and again with the real ones if those fail it."""

import os
import re
import shutil
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.compile.launcher.job import Below, Job, Request, Result
from kernel_kiln.compile.launcher.precompile import is_for_extension
from kernel_kiln.compile.launcher.trim import blame
from kernel_kiln.compile.launcher.trim.parts import UMBRELLAS
from kernel_kiln.compile.launcher.trim.same_meaning import find_difference, find_unseen_header
from kernel_kiln.compile.launcher.trim.shims import Shims, UntrimmableError
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.util import UnitFile, storage


class _Retry(NamedTuple):
    """The trimmed compile does not count, and the real headers must decide."""

    reason: str
    # Its errors, if the user has seen them already.
    shown: str = ""


def has_umbrella_header(job: Job) -> bool:
    return any(header in job.text.foreign for header in UMBRELLAS)


def applies(job: Job, _: Request) -> bool:
    return job.records.context["trim"] and has_umbrella_header(job)


def run(job: Job, request: Request, below: Below) -> Result:
    key = [job.records.context["key"], request.command]
    is_extension = is_for_extension(request.command)
    # One precompiled header of all Torch is worth its size where every extension can use it.
    if is_extension and not job.is_nvcc:
        request = request._replace(may_precompile=True)
    # Why trimming failed, and the source's names that this reason mentions.
    last_failure = storage.Memo[tuple[str, list[str]]](job.file(UnitFile.UNTRIMMABLE), key)
    try:
        # Trimming gets another try once one of those names has left the source.
        if (known := last_failure.recall()) and _words(job.text.code).issuperset(known[1]):
            raise UntrimmableError(known[0])
        include = Path(job.records.context["torch_include"])
        shims = Shims(job.text, include, is_extension=is_extension)
    except UntrimmableError as error:
        return below(request).falling_back(f"whole Torch headers: {error}")

    outcome = _try_trimmed(job, request, below, shims)
    if isinstance(outcome, Result):
        return outcome
    reason, shown = outcome
    result = below(request)
    if result.status != 0:
        return result if result.was_killed else _without_repeated_errors(result, shown)
    if not job.has_changed_text():
        last_failure.remember((reason, sorted(_words(reason) & _words(job.text.code))))
    cause = "those errors came from trimmed headers" if shown else reason
    output = f"{result.output}kiln: {job.source} needs Torch's whole headers: {cause}\n"
    return result._replace(output=output).falling_back(f"whole Torch headers: {reason}")


def _try_trimmed(job: Job, request: Request, below: Below, shims: Shims) -> Result | _Retry:
    key = storage.fingerprint(shims.files)[:16]
    folder = job.records.state.trimmed / key
    _write_once(folder, shims.files)
    compiler, *flags = request.command
    command = [compiler, *_trimming_flags(job, job.relative(folder)), *flags]
    shared = job.text.preamble(until=partial(_shared_part_of, shims))
    result = below(Request(command, may_precompile=True, shared_preamble=shared))
    if result.status == 0:
        if reason := find_unseen_header(job) or find_difference(job, command):
            return _Retry(reason)
        result = result._replace(trimmed_hash=key, more_inputs=(*shims.cut_from, *job.text.files))
        return result.using(Strategy.TRIMMED)
    if result.was_killed:
        return result

    suspect = blame.quick_blame(job, result.output)
    first_error = blame.first_error(result.output).strip()
    reason = f"with trimmed headers, {first_error or 'it does not compile'}"
    if suspect is blame.Blame.TRIMMING:
        return _Retry(reason)
    if difference := find_difference(job, command):
        return _Retry(difference)
    # The errors are most likely the source's, so the user need not wait for the proof.
    job.show(result.output)
    if suspect is blame.Blame.SOURCE or blame.is_unknown_everywhere(job, result.output):
        return result._replace(output="")
    job.show(f"kiln: checking whether {job.source} compiles with Torch's whole headers\n")
    return _Retry(reason, shown=result.output)


def _shared_part_of(shims: Shims, header: str) -> list[str] | None:
    """What is the same for every source ends inside the first header that is trimmed."""
    if header in UMBRELLAS:
        return shims.first_headers(header)
    return [] if header in shims.files else None


def _without_repeated_errors(result: Result, shown: str) -> Result:
    real, told = blame.error_places(result.output), blame.error_places(shown)
    if not real or real - told:
        return result
    places = ", ".join(sorted(told - real))
    note = f"kiln: only trimmed headers caused the errors at {places}\n"
    return result._replace(output=note if places else "")


def _trimming_flags(job: Job, folder: str) -> list[str]:
    flags = ["-isystem", folder, "-DAT_PER_OPERATOR_HEADERS"]
    # Keep the folder's name out of `__FILE__`, so that every build folder gives the same object.
    if not re.search("[=, ]", folder):
        flags.append(job.for_host_compiler(f"-fmacro-prefix-map={folder}=trimmed"))
    return flags


def _write_once(folder: Path, files: dict[str, str]) -> None:
    """The folder is named by its contents, and other compilers may be reading it."""
    if folder.is_dir():
        os.utime(folder)
        return
    draft = folder.with_name(f".{folder.name}.{os.getpid()}")
    for name, text in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_text(text)
    try:
        draft.rename(folder)
    except OSError:
        shutil.rmtree(draft)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", text))
