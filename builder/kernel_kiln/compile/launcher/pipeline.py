"""Make one object by the fastest way that gives the same result. This runs below ccache."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.records import Records, read_depfile, write_depfile
from kernel_kiln.util import storage

REQUEST = "KILN_SHORTCUT_REQUEST"
# Starts the line that says what an object was made from.
RECEIPT = "kiln-inputs "


def has_shortcut(job: Job, may_precompile: bool) -> bool:
    context, precompile = job.records.context, _precompiles(job, may_precompile)
    if job.is_cuda:
        return context["split_nvcc"] and (context["jobs"] > 1 or precompile)
    return precompile


def _precompiles(job: Job, may_precompile: bool) -> bool:
    return job.records.context["precompile"] and may_precompile and job.is_edit


def compile_directly(job: Job, command: list[str], may_precompile: bool) -> tuple[int, str]:
    if not has_shortcut(job, may_precompile):
        with job.in_scratch_folder() if job.is_cuda else nullcontext():
            return job.compile(command)
    if job.is_cuda:
        from kernel_kiln.compile.launcher.split import compile_cuda

        return compile_cuda(job, command, _precompiles(job, may_precompile))
    from kernel_kiln.compile.launcher.precompile import compile_cxx

    return compile_cxx(job, command)


def serve_cache_miss(folder: Path) -> int:
    """ccache runs this in place of the compiler, and keeps what it makes."""
    request_file = Path(os.environ[REQUEST])
    request = storage.load(request_file)
    job = Job(
        Records.of_folder(folder), request["source"], request["plain"], Path(request["target"])
    )
    job.is_edit = request["is_edit"]
    job.echoes = False
    if request["prefix"]:
        status, output = job.compile([*request["prefix"], *request["command"]])
    else:
        status, output = compile_directly(job, request["command"], request["may_precompile"])
    saw_changes = False
    if status == 0:
        inputs = job.read_inputs()
        saw_changes = not inputs.are_settled(job.records, job.mark)
        # ccache would stop at a file that only `#line` names.
        listed = read_depfile(job.depfile)
        write_depfile(job.depfile, [path for path in listed if (job.root / path).exists()])
        output += f"{RECEIPT}{inputs.fingerprint}\n"
        job.records.digests.save()
    # ccache takes anything on standard output for a fault.
    sys.stderr.write(output)
    storage.save(request_file, {"report": job.report, "saw_changes": saw_changes})
    # ccache keeps nothing of a compiler that fails.
    if saw_changes:
        return 1
    return 128 - status if status < 0 else status
