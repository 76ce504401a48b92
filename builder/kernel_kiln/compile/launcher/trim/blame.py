"""Tell a source's own mistake from one that trimming may have caused."""

import re
from enum import Enum

from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.cxx.compiler_output import COLOUR, ERROR_LINE
from kernel_kiln.cxx.depfiles import read_depfile
from kernel_kiln.cxx.flags import for_preprocessing
from kernel_kiln.util import UnitFile

_QUOTED = r"""['"‘](?:[\w:]*::)?(\w+)['"’]"""  # noqa: RUF001 - gcc's quotes
_UNDECLARED = re.compile(
    rf"identifier {_QUOTED} is undefined|has no member (?:named )?{_QUOTED}"
    rf"|{_QUOTED} (?:(?:was not|has not been) declared|is not a member|does not name|in namespace)"
)
_UNDECLARED_MACRO = re.compile(r"\b(AT|C10|TORCH)_[A-Z_0-9]+. (is undefined|was not declared)")
_QUALIFIED = re.compile(r"is not a member|in namespace|namespace .* has no member|incomplete type")
_SYNTAX_ERROR = re.compile(
    r".?: (expected (an? )?.[;,)}\]].( |$)|missing (terminating|closing)|stray )"
)


class Blame(Enum):
    SOURCE = "the real headers would fail in the same way"
    UNSURE = "most likely the source's own mistake"
    TRIMMING = "most likely a missing declaration"


def first_error(output: str) -> str:
    return next(iter(_errors(output)), "")


def error_places(output: str) -> set[str]:
    return {_place_and_message(line)[0] for line in _errors(output)}


def _errors(output: str) -> list[str]:
    return [line for line in re.sub(COLOUR, "", output).splitlines() if ERROR_LINE.search(line)]


def _place_and_message(line: str) -> tuple[str, str]:
    if found := ERROR_LINE.search(line):
        return line[: found.start()] + (found["line"] or ""), line[found.end() :]
    return "", ""


def quick_blame(job: Job, output: str) -> Blame:
    """Judge by the words of the first error alone."""
    line = first_error(output)
    if line.startswith("ptxas"):
        return Blame.SOURCE
    place, message = _place_and_message(line)
    path = re.sub(r"(:\d+)+$|\(\d+\)$", "", place)
    if not line or not job.records.own_files([path]):
        return Blame.TRIMMING
    if _SYNTAX_ERROR.match(message):
        return Blame.SOURCE
    is_likely_torchs = _QUALIFIED.search(message) or _UNDECLARED_MACRO.search(message)
    if is_likely_torchs and not is_unknown_everywhere(job, output):
        return Blame.TRIMMING
    return Blame.UNSURE


def is_unknown_everywhere(job: Job, output: str) -> bool:
    """Say whether the first error is about a name that none of the real headers has."""
    undeclared = _UNDECLARED.search(first_error(output))
    if not undeclared:
        return False
    listing = job.file(UnitFile.UNTRIMMED_DEPFILE)
    if job.run([*for_preprocessing(job.command), "-M", "-MF", str(listing)]).status != 0:
        return False
    name = next(filter(None, undeclared.groups())).encode()
    headers = read_depfile(listing)
    own = set(job.records.own_files(headers))
    texts = ((job.root / path).read_bytes() for path in headers if path not in own)
    return not any(name in text and re.search(rb"\b%s\b" % name, text) for text in texts)
