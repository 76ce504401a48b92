"""The pipeline's last step: run the compiler on a command, with no optimisation of Kiln's."""

import shlex
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from kernel_kiln.compile.launcher.job import Job, Request, Result
from kernel_kiln.util import UnitFile


def compile_plainly(job: Job, request: Request) -> Result:
    if not job.is_nvcc:
        return job.run(full_command(job, request.command))
    with scratch_object(job) as output:
        return job.run(full_command(job, request.command, output))


def full_command(job: Job, command: list[str], output: str | None = None) -> list[str]:
    """Add the outputs, and show the result if the user asked to see commands."""
    full = [*command, *recording_flags(job), "-MD", "-MT", "object"]
    full += ["-MF", job.relative(job.depfile), "-o", output or job.relative(job.target)]
    if job.shows_commands:
        job.show(f"{shlex.join(full)}\n")
    return full


def recording_flags(job: Job) -> list[str]:
    """These stay out of compile_commands.json, since editors do not know them all."""
    if not job.records.compiler_of(job.source)["is_gcc"]:
        return []
    # Or gcc lists a system header by its real path, and a link on the way could change unseen.
    flags = ["-fno-canonical-system-headers"]
    if any("-flto" in word for word in job.command):
        flags.append(f"-frandom-seed={zlib.crc32(job.source.encode())}")
    return [job.for_host_compiler(flag) for flag in flags]


@contextmanager
def scratch_object(job: Job) -> Iterator[str]:
    """Yield a place for nvcc's object, and then move that to the job's target.

    nvcc keeps its temporary files beside the object, and their names enter it.
    """
    scratch = job.file(UnitFile.SCRATCH)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    output = scratch / job.target.name
    try:
        yield job.relative(output)
        if output.is_file():
            output.replace(job.target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
