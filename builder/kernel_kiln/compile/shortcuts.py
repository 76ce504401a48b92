"""Make one object by the fastest way that gives the same result. This runs below ccache."""

import os
import sys
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.compile.job import Job
from kernel_kiln.compile.records import Records

REQUEST = "KILN_SHORTCUT_REQUEST"


def has_shortcut(job: Job, may_precompile: bool) -> bool:
    context, precompile = job.records.context, _precompiles(job, may_precompile)
    if job.is_cuda:
        return context["split_nvcc"] and (context["jobs"] > 1 or precompile)
    return precompile


def _precompiles(job: Job, may_precompile: bool) -> bool:
    return job.records.context["precompile"] and may_precompile and job.is_edit


def compile_directly(job: Job, command: list[str], may_precompile: bool) -> tuple[int, str]:
    if not has_shortcut(job, may_precompile):
        return job.compile(command)
    if job.is_cuda:
        from kernel_kiln.compile.nvcc_steps import compile_cuda

        return compile_cuda(job, command, _precompiles(job, may_precompile))
    from kernel_kiln.compile.precompiled import compile_cxx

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
    status, output = compile_directly(job, request["command"], request["may_precompile"])
    # ccache takes anything on standard output for a fault.
    sys.stderr.write(output)
    storage.save(request_file, {"report": job.report})
    return 128 - status if status < 0 else status
