"""Rule out the ways in which fewer headers could change a source without breaking it."""

import os
import re
from typing import NamedTuple

from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.launcher.trim.parts import UMBRELLAS
from kernel_kiln.cxx.depfiles import read_depfile
from kernel_kiln.cxx.flags import for_preprocessing
from kernel_kiln.cxx.preprocessed import final_macros, pieces
from kernel_kiln.util import UnitFile, storage

# Without libstdc++'s own math.h and stdlib.h, `abs(1.5f)` is 1 and `sqrt(2.0f)` is a double.
_OVERLOADING_HEADER = re.compile(r".*/c\+\+/(.*/)?(math|stdlib|complex)\.h")
_MATH = r"""(?x:
    (?<![\w.]) (?<!->) (?<!std::)       # Not a member, and not std's own, which has all overloads.
    (?: f?abs | div | sqrt | cbrt | pow | exp(?:2|m1)? | log(?:2|10|1p|b)? | atan2 | erfc?
      | a?(?:sin|cos|tan)h? | [lt]gamma | ceil | floor | trunc | l*round | l*rint | nearbyint
      | fmod | modf | frexp | ldexp | fm(?:a|in|ax) | fdim | hypot | copysign | nextafter
      | remainder | is(?:nan|inf|finite) | signbit
    )\b)"""
# Such as `#define APPLY(f, x) f(x)`, which may be given a math function's name.
_CALLS_ITS_ARGUMENT = r"""(?x)
    \#\s*define\s+\w+ \( [^)]* \b(?P<parameter>\w+)\b [^)]* \)
    .* \b(?P=parameter) \)? \s* \(
"""


class _Preprocessed(NamedTuple):
    macros: dict[str, str]
    overloading_headers: set[str]
    # The text that is left of the project's own files, by file and line.
    own_lines: dict[tuple[str, int], str]


def find_unseen_header(job: Job) -> str | None:
    """After a trimmed compile, say whether it read a file that the trimming did not."""
    seen = {os.path.realpath(path) for path in job.text.files}
    for path in job.records.own_files(read_depfile(job.depfile)):
        if os.path.realpath(job.root / path) not in seen:
            return f"it includes {path} in a way that Kiln cannot follow"
    return None


def find_difference(job: Job, trimmed: list[str]) -> str | None:
    """Say why the source means something else with trimmed headers, if it does."""
    # nvcc itself includes the overloading headers first.
    has_math = not job.is_nvcc and _may_call_math(job.text.code)
    if not (has_math or job.text.tested_macros() or _may_define_before_torch(job)):
        return None
    # An edit between the directives cannot change which branches are taken.
    outlines = [_outline(text) for text in job.text.files.values()]
    key = [job.records.context["key"], trimmed, has_math, outlines]
    reason = storage.memo(
        job.file(UnitFile.SAME_MEANING),
        key,
        lambda: _compare(job, trimmed, has_math),
        may_keep=lambda reason: not reason and not job.has_changed_text(),
    )
    return reason or None


def _compare(job: Job, trimmed: list[str], has_math: bool) -> str:
    """Empty if there is no difference."""
    if not (real := _preprocess(job, job.command)):
        return "it does not preprocess with the real headers"
    if not (ours := _preprocess(job, trimmed)):
        return "it needs a macro that is left out"

    def differs(name: str) -> bool:
        return real.macros.get(name) != ours.macros.get(name)

    if name := next(filter(differs, job.text.tested_macros()), None):
        return f"it tests {name}, which comes from a header that is left out"
    if has_math and real.overloading_headers != ours.overloading_headers:
        return "it calls a math function whose overloads come from a header that is left out"
    used = set(re.findall(r"\w+", job.text.code)) - {"AT_PER_OPERATOR_HEADERS"}
    if name := min(filter(differs, used), default=None):
        return f"its macro {name} depends on a header that is left out"
    if lines := real.own_lines.items() ^ ours.own_lines.items():
        (path, line), _ = min(lines)
        return f"{path}:{line} depends on a macro from a header that is left out"
    return ""


def _may_call_math(code: str) -> bool:
    is_handed_on = re.search(_CALLS_ITS_ARGUMENT, code) and re.search(_MATH, code)
    return bool(is_handed_on or re.search(rf"{_MATH}\)?\s*\(|#\s*define\s.*{_MATH}", code))


def _may_define_before_torch(job: Job) -> bool:
    """A header that is left out may redefine such a macro, as Torch does with CHECK."""
    preamble = job.text.preamble()
    is_late = any(f"<{name}>" not in preamble for name in UMBRELLAS if name in job.text.foreign)
    return is_late and bool(re.search(r"#\s*(define|undef)\b", job.text.code))


def _outline(text: str) -> str:
    """The directives, with one word for each run of other lines."""
    return re.sub(r"(?m)(^[ \t]*[^#\s].*\n\s*)+", "code\n", text)


def _preprocess(job: Job, command: list[str]) -> _Preprocessed | None:
    output = job.file(UnitFile.PREPROCESSED)
    # Headers that are left out advance __COUNTER__.
    flags = ["-E", "-w", "-U__COUNTER__", job.for_host_compiler("-dD"), "-o", str(output)]
    try:
        if job.run([*for_preprocessing(command), *flags]).status != 0:
            return None
        text = output.read_text(errors="replace")
    finally:
        output.unlink(missing_ok=True)

    marked = list(pieces(text))
    files = {piece.path for piece in marked}
    own = job.records.existing_own_files(files)
    lines: dict[tuple[str, int], str] = {}
    for path, first_line, _, piece in (piece for piece in marked if piece.path in own):
        for number, line in enumerate(piece.split("\n"), first_line):
            if line.strip():
                lines[path, number] = lines.get((path, number), "") + "".join(line.split())
    overloading_headers = set(filter(_OVERLOADING_HEADER.fullmatch, files))
    return _Preprocessed(final_macros(text), overloading_headers, lines)
