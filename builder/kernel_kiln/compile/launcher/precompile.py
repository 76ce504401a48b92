"""The stage that uses a precompiled header for the headers that a source starts with.

It holds only headers from outside the project, and only those that come before the source's own
first line of code. Making one takes longer than a compile, so a launcher only asks for it, and
`prepare.py` makes it after the build. A binding's is shared with other sources and projects.
"""

import re

from kernel_kiln.compile.launcher.compiler import recording_flags
from kernel_kiln.compile.launcher.job import Below, Job, Request, Result
from kernel_kiln.compile.launcher.precompiled_header import PrecompiledHeader
from kernel_kiln.compile.launcher.shared_header import SharedHeader
from kernel_kiln.cxx.compiler_output import ERROR_LINE
from kernel_kiln.cxx.depfiles import read_depfile, write_depfile
from kernel_kiln.plan.ops_name import EXTENSION_MACRO, TORCH_MACRO, deferred_macro

# The source includes its headers again, which only their guards make harmless.
_HEADER_ERROR = re.compile(r"PCH|\.gch|preamble\.h: No such|redefinition|multiple definition")
_FEW_HEADERS = 40


def is_allowed(job: Job, request: Request) -> bool:
    return job.records.context["precompile"] and request.may_precompile


def is_for_extension(command: list[str]) -> bool:
    """Whether it is of `load` or `load_inline`, whose next source is seldom an edit of this one."""
    return deferred_macro(command) == EXTENSION_MACRO


def applies(job: Job, request: Request) -> bool:
    """nvcc takes no precompiled header. The split stage uses one for nvcc's last step."""
    return is_allowed(job, request) and not job.is_nvcc


def run(job: Job, request: Request, below: Below) -> Result:
    command, preamble = request.command, job.text.preamble()
    flags = [*command[: command.index("-c")], *recording_flags(job)]
    if is_extension := is_for_extension(command):
        # gcc itself would pass over a precompiled header that has used the macro.
        flags = [flag for flag in flags if not flag.startswith(f"-D{TORCH_MACRO}=")]
    shared_preamble = preamble if request.shared_preamble is None else request.shared_preamble
    own = PrecompiledHeader(job, flags, preamble, {}, job.records.state.precompiled)
    shared = SharedHeader(job, flags, shared_preamble)

    has_shared = shared.is_usable()
    if is_extension:
        # First the header that serves any source, and then the one that serves this kind best.
        wants_shared = shared.is_worthwhile and (shared_preamble == preamble or not has_shared)
        wants_shared = wants_shared and not own.is_current()
    else:
        wants_shared = shared.serves_for(preamble)
    best = shared if wants_shared and (has_shared or shared.can_be_made()) else own
    header = own if best is own and own.is_current() else shared if has_shared else None
    result = _compile_using(header, job, request, below) if header else None
    if result is None:
        header, result = None, below(request)
    if result.status == 0 and is_extension and header is shared and _read_little_else(job, shared):
        return result
    if result.status == 0 and header is not best:
        return result._replace(fallbacks=(*best.ask_for(), *result.fallbacks))
    return result


def is_fault_of_header(failure: Result) -> bool:
    return not ERROR_LINE.search(failure.output) or bool(_HEADER_ERROR.search(failure.output))


def _read_little_else(job: Job, shared: SharedHeader) -> bool:
    """Ops' headers and the trimmed umbrellas are small."""
    rest = set(read_depfile(job.depfile)) - set(shared.inputs)
    return sum("/ops/" not in path for path in rest) < _FEW_HEADERS


def _compile_using(
    header: PrecompiledHeader, job: Job, request: Request, below: Below
) -> Result | None:
    """None if it is the header that failed."""
    result = below(request._replace(command=[*request.command, *header.flags]))
    if result.status == 0:
        write_depfile(job.depfile, [*header.others_in(job.depfile), *header.inputs])
    elif is_fault_of_header(result):
        header.discard()
        return None
    return result.using(header.strategy)
