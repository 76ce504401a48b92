"""The stage that precompiles the headers that a source starts with.

It holds only headers from outside the project, and only those that come before the source's own
first line of code. Making one takes longer than a compile, so only an edit does. A binding's is
shared with other sources and projects, whose first builds use it too.
"""

import os
import re
from collections.abc import Callable
from contextlib import nullcontext

from kernel_kiln.compile.launcher.compiler import recording_flags
from kernel_kiln.compile.launcher.job import Below, Job, Request, Result
from kernel_kiln.compile.launcher.precompiled_header import PrecompiledHeader
from kernel_kiln.compile.launcher.shared_header import SharedHeader
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.depfiles import write_depfile
from kernel_kiln.cxx.preprocessed import pieces

# Without one of these, a source compiles too fast for it to be worth the disk space.
_TORCH_HEADER = re.compile(r"[</](ATen|c10|torch)/")
# The source includes its headers again, which only their guards make harmless.
_HEADER_ERROR = re.compile(r"PCH|\.gch|preamble\.h: No such|redefinition|multiple definition")
# Compiles the source with that header, or with none.
_Compile = Callable[[PrecompiledHeader | None], Result]


def is_wanted(job: Job, request: Request) -> bool:
    return job.records.context["precompile"] and request.may_precompile and job.is_edit


def applies(job: Job, request: Request) -> bool:
    """nvcc takes no precompiled header. The split stage uses one for nvcc's last step."""
    return job.records.context["precompile"] and request.may_precompile and not job.is_nvcc


def run(job: Job, request: Request, below: Below) -> Result:
    command, preamble = request.command, job.text.preamble()
    flags = [*command[: command.index("-c")], *recording_flags(job)]
    shared_preamble = preamble if request.shared_preamble is None else request.shared_preamble
    own = PrecompiledHeader(job, flags, preamble, job.environment, job.records.state.precompiled)
    shared = SharedHeader(job, flags, shared_preamble)

    def compile_with(header: PrecompiledHeader | None) -> Result:
        more_flags = ["-include", job.relative(header.path)] if header else []
        result = below(request._replace(command=[*command, *more_flags]))
        if header and result.status == 0:
            write_depfile(job.depfile, [*header.others_in(job.depfile), *header.inputs])
        return result

    def compile_with_best(header: PrecompiledHeader | None) -> Result:
        if header is None and shared.is_usable():
            return _compile_using(shared, compile_with)
        return compile_with(header)

    if not job.is_edit:
        return compile_with_best(None)
    if shared.serves_for(preamble) and shared.is_usable():
        return _compile_using(shared, compile_with)
    if shared.serves_for(preamble) and shared.prepare():
        return _compile(job, shared, compile_with)
    return _compile(job, own, compile_with_best)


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

    def compile_with(header: PrecompiledHeader | None) -> Result:
        more_flags = ["-include", job.relative(header.path)] if header else []
        # Under the same name either way, since that enters the object.
        (job.root / source).write_bytes(os.fsencode(pragmas + text[cut:] if more_flags else text))
        return job.run([*command, *more_flags], env)

    header = PrecompiledHeader(job, flags, text[:cut], env, job.records.state.precompiled)
    return _compile(job, header, compile_with)


def _compile(job: Job, header: PrecompiledHeader, compile_with: _Compile) -> Result:
    if header.has_failed():
        return compile_with(None).falling_back("no precompiled header: gcc could not make one")
    if not _TORCH_HEADER.search(header.preamble):
        return compile_with(None)
    if header.is_current():
        return _compile_using(header, compile_with)
    # Beside the compile if a core is free, so that neither a typo nor the edit waits twice.
    with job.slots.borrow() or nullcontext() as slot:
        if slot:
            header.start()
        result = compile_with(None)
        if result.status != 0:
            header.cancel()
        elif header.finish():
            return result.using(Strategy.MADE_PRECOMPILED)
        return result


def _compile_using(header: PrecompiledHeader, compile_with: _Compile) -> Result:
    result = compile_with(header)
    is_own_error = ERROR_LINE.search(result.output) and not _HEADER_ERROR.search(result.output)
    if result.status == 0 or is_own_error:
        return result.using(header.strategy)
    header.discard()
    return compile_with(None)
