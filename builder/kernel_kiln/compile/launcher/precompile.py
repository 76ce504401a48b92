"""The stage that precompiles the headers that a source starts with, once it is being edited.

Making one takes longer than a compile, so a first build never does. It holds only headers from
outside the project, and only those that come before the source's own first line of code.
"""

import os
import re
from collections.abc import Callable
from contextlib import nullcontext

from kernel_kiln.compile.launcher.compiler import recording_flags
from kernel_kiln.compile.launcher.job import Below, Job, Request, Result
from kernel_kiln.compile.launcher.precompiled_header import PrecompiledHeader
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.depfiles import write_depfile
from kernel_kiln.cxx.preprocessed import pieces

# Without one of these, a source compiles too fast for it to be worth the disk space.
_TORCH_HEADER = re.compile(r"[</](ATen|c10|torch)/")
# The source includes its headers again, which only their guards make harmless.
_HEADER_ERROR = re.compile(r"PCH|\.gch|redefinition|multiple definition")


def is_wanted(job: Job, request: Request) -> bool:
    return job.records.context["precompile"] and request.may_precompile and job.is_edit


def applies(job: Job, request: Request) -> bool:
    """nvcc takes no precompiled header. The split stage uses one for nvcc's last step."""
    return is_wanted(job, request) and not job.is_nvcc


def run(job: Job, request: Request, below: Below) -> Result:
    command = request.command
    flags = [*command[: command.index("-c")], *recording_flags(job)]
    header = PrecompiledHeader(job, flags, job.text.preamble(), job.environment)

    def compile_with(more_flags: list[str]) -> Result:
        result = below(request._replace(command=[*command, *more_flags]))
        if more_flags and result.status == 0:
            write_depfile(job.depfile, [*header.others_in(job.depfile), *header.inputs])
        return result

    return _compile(job, header, compile_with)


def compile_host_half(job: Job, command: list[str], env: dict[str, str]) -> Result:
    """Run nvcc's last step. Its input starts with the text of all the headers, written out."""
    (source,) = (word for word in command if word.endswith(".cudafe1.cpp"))
    text = os.fsdecode((job.root / source).read_bytes())
    # The very first marker names the source, although headers follow.
    marked = [piece for piece in pieces(text) if piece.offset]
    own = job.records.existing_own_files({piece.path for piece in marked})
    cut = next((piece.offset for piece in marked if piece.path in own), 0)
    flags = [word for word in command[: command.index("-o")] if word not in (source, "-c")]
    # gcc does not keep these in a precompiled header.
    pragmas = "".join(re.findall(r"#pragma GCC diagnostic .*\n", text[:cut]))

    def compile_with(more_flags: list[str]) -> Result:
        # Under the same name either way, since that enters the object.
        (job.root / source).write_bytes(os.fsencode(pragmas + text[cut:] if more_flags else text))
        return job.run([*command, *more_flags], env)

    return _compile(job, PrecompiledHeader(job, flags, text[:cut], env), compile_with)


def _compile(
    job: Job, header: PrecompiledHeader, compile_with: Callable[[list[str]], Result]
) -> Result:
    if header.has_failed():
        return compile_with([]).falling_back("no precompiled header: gcc could not make one")
    if not _TORCH_HEADER.search(header.preamble):
        return compile_with([])
    if header.is_current():
        result = compile_with(["-include", job.relative(header.path)])
        is_own_error = ERROR_LINE.search(result.output) and not _HEADER_ERROR.search(result.output)
        if result.status == 0 or is_own_error:
            return result.using(Strategy.PRECOMPILED)
        header.discard()
        return compile_with([])

    # Beside the compile if a core is free, so that neither a typo nor the edit waits twice.
    with job.slots.borrow() or nullcontext() as slot:
        if slot:
            header.start()
        result = compile_with([])
        if result.status != 0:
            header.cancel()
        elif header.finish():
            return result.using(Strategy.MADE_PRECOMPILED)
        return result
