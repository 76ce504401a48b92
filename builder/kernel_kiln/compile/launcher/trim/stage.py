"""Compile with trimmed headers where they serve, and with the real ones where they do not."""

import os
import re
import shutil
from pathlib import Path

from kernel_kiln.compile.housekeeping import TRIMMED
from kernel_kiln.compile.launcher.cache import run_compiler
from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.launcher.trim.blame import (
    Blame,
    error_places,
    first_error,
    is_unknown_everywhere,
    quick_blame,
)
from kernel_kiln.compile.launcher.trim.parts import UMBRELLAS
from kernel_kiln.compile.launcher.trim.same_meaning import find_difference, find_unseen_header
from kernel_kiln.compile.launcher.trim.shims import Shims, UntrimmableError
from kernel_kiln.util import storage


def compile_source(job: Job) -> int:
    """Return the compiler's status. What it says has been shown."""
    has_umbrella = any(header in job.text.foreign for header in UMBRELLAS)
    memory = job.records.path(job.source, "untrimmable")
    setting = storage.fingerprint([job.records.context["key"], job.command])
    remembered = storage.load(memory)
    reason, shown = None, ""
    if has_umbrella and job.records.context["trim"]:
        try:
            if (
                remembered
                and remembered["setting"] == setting
                and _words(job.text.code).issuperset(remembered["culprits"])
            ):
                raise UntrimmableError(remembered["reason"])
            shims = Shims(job.text, Path(job.records.context["torch_include"]))
        except UntrimmableError as error:
            job.report["fell_back"].append(f"whole Torch headers: {error}")
        else:
            status, reason, shown = _try_trimmed(job, shims)
            if reason is None:
                return status

    job.report["ways"] = []
    status, output = run_compiler(job, job.command, may_precompile=not has_umbrella)
    if status == 0 and reason:
        job.report["fell_back"].append(f"whole Torch headers: {reason}")
        # Trimming gets another try once a name that the reason mentions has left the source.
        culprits = sorted(_words(reason) & _words(job.text.code))
        if not job.records.edited_since(list(job.text.files), job.mark):
            storage.save(memory, {"setting": setting, "reason": reason, "culprits": culprits})
        cause = "those errors came from trimmed headers" if shown else reason
        output += f"kiln: {job.source} needs Torch's whole headers: {cause}\n"
    if job.was_killed:
        return status
    real, told = error_places(output), error_places(shown)
    if status == 0 or not real or real - told:
        job.show(output)
    elif told - real:
        job.show(
            f"kiln: only trimmed headers caused the errors at {', '.join(sorted(told - real))}\n"
        )
    return status


def _try_trimmed(job: Job, shims: Shims) -> tuple[int, str | None, str]:
    """Return the status, why to try the real headers (if at all), and the errors already shown."""
    key = storage.fingerprint(shims.files)[:16]
    folder = job.records.state / TRIMMED / key
    _write_once(folder, shims.files)
    command = [job.command[0], "-isystem", job.relative(folder), "-DAT_PER_OPERATOR_HEADERS"]
    command += [*_hiding_build_folder(job, job.relative(folder)), *job.command[1:]]
    job.report["ways"] = ["trimmed"]
    status, output = run_compiler(job, command, may_precompile=True)
    if status == 0:
        reason = find_unseen_header(job) or find_difference(job, command)
        if reason is None:
            job.show(output)
            job.trimming, job.more_inputs = key, [*shims.cut_from, *job.text.files]
        return status, reason, ""

    if job.was_killed:
        return status, None, ""
    blame = quick_blame(job, output)
    reason = f"with trimmed headers, {first_error(output).strip() or 'it does not compile'}"
    if blame is Blame.TRIMMING:
        return status, reason, ""
    if difference := find_difference(job, command):
        return status, difference, ""
    job.show(output)
    if blame is Blame.SOURCE or is_unknown_everywhere(job, output):
        return status, None, output
    job.show(f"kiln: checking whether {job.source} compiles with Torch's whole headers\n")
    return status, reason, output


def _hiding_build_folder(job: Job, folder: str) -> list[str]:
    """Keep its name out of `__FILE__`, so that every build folder gives the same object."""
    flag = f"-fmacro-prefix-map={folder}=trimmed"
    if re.search("[=, ]", folder):
        return []
    return [f"-Xcompiler={flag}" if job.is_cuda else flag]


def _write_once(folder: Path, files: dict[str, str]) -> None:
    """The folder is named by its contents, and other compilers may be reading it."""
    if folder.is_dir():
        os.utime(folder)
        return
    partial = folder.with_name(f".{folder.name}.{os.getpid()}")
    for name, text in files.items():
        (partial / name).parent.mkdir(parents=True, exist_ok=True)
        (partial / name).write_text(text)
    try:
        partial.rename(folder)
    except OSError:
        shutil.rmtree(partial)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", text))
