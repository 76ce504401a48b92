"""Rule out the ways in which fewer headers could change a source without breaking it."""

import os
import re
from dataclasses import dataclass

from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.launcher.trim.parts import UMBRELLAS
from kernel_kiln.compile.records import read_depfile
from kernel_kiln.util import storage

# Without libstdc++'s own math.h and stdlib.h, `abs(1.5f)` is 1 and `sqrt(2.0f)` is a double.
_OVERLOADING_HEADER = re.compile(r".*/c\+\+/(.*/)?(math|stdlib|complex)\.h")
_MATH = (
    r"(?<![\w.])(?<!->)(?<!std::)(f?abs|div|sqrt|cbrt|pow|exp(2|m1)?|log(2|10|1p|b)?|atan2|erfc?"
    r"|a?(sin|cos|tan)h?|[lt]gamma|ceil|floor|trunc|l*round|l*rint|nearbyint|fmod|modf|frexp|ldexp"
    r"|fm(a|in|ax)|fdim|hypot|copysign|nextafter|remainder|is(nan|inf|finite)|signbit)\b"
)
_CALLS_ITS_ARGUMENT = r"#\s*define\s+\w+\([^)]*\b(\w+)\b[^)]*\).*\b\1\)?\s*\("
_LINE_MARKER = re.compile(r'^# (\d+) "(.*)".*\n', re.MULTILINE)


@dataclass
class _Preprocessed:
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
    has_math = not job.is_cuda and _may_call_math(job.text.code)
    if not (has_math or job.text.tested_macros() or _may_define_before_torch(job)):
        return None
    # An edit between the directives cannot change which branches are taken.
    outlines = [_outline(text) for text in job.text.files.values()]
    question = storage.fingerprint([job.records.context["key"], trimmed, has_math, outlines])
    store = job.records.path(job.source, "same-meaning")
    if storage.load(store) == question:
        return None
    real = _preprocess(job, job.command)
    if real is None:
        return "it does not preprocess with the real headers"
    ours = _preprocess(job, trimmed)
    reason = _compare(job, real, ours, has_math) if ours else "it needs a macro that is left out"
    if reason is None and not job.records.edited_since(list(job.text.files), job.mark):
        storage.save(store, question)
    return reason


def _compare(job: Job, real: _Preprocessed, ours: _Preprocessed, has_math: bool) -> str | None:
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
    return None


def _may_call_math(code: str) -> bool:
    is_handed_on = re.search(_CALLS_ITS_ARGUMENT, code) and re.search(_MATH, code)
    return bool(is_handed_on or re.search(rf"{_MATH}\)?\s*\(|#\s*define\s.*{_MATH}", code))


def _may_define_before_torch(job: Job) -> bool:
    """A header that is left out may redefine such a macro, as Torch does with CHECK."""
    preamble = job.text.preamble()
    is_late = any(f"<{name}>" not in preamble for name in UMBRELLAS if name in job.text.foreign)
    return is_late and bool(re.search(r"#\s*(define|undef)\b", job.text.code))


def _outline(text: str) -> str:
    return re.sub(r"(?m)(^[ \t]*[^#\s].*\n\s*)+", "code\n", text)


def _preprocess(job: Job, command: list[str]) -> _Preprocessed | None:
    # nvcc preprocesses for one architecture only. Headers that are left out advance __COUNTER__.
    words = [word for word in command if word != "-c" and not word.startswith("-gencode")]
    words += ["-E", "-w", "-U__COUNTER__", "-Xcompiler=-dD" if job.is_cuda else "-dD"]
    output = job.records.path(job.source, "macros")
    try:
        if job.run([*words, "-o", str(output)])[0] != 0:
            return None
        text = output.read_text(errors="replace")
    finally:
        output.unlink(missing_ok=True)
    directives = re.findall(r"\n#(define|undef) (\w+)(.*)", text)
    macros = {name: f"{action}{value}" for action, name, value in directives}
    pieces = _LINE_MARKER.split(text)[1:]
    files = set(pieces[1::3])
    own = {path for path in job.records.own_files(files) if (job.root / path).is_file()}
    lines: dict[tuple[str, int], str] = {}
    for start, path, piece in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        for number, line in enumerate(piece.split("\n") if path in own else (), int(start)):
            if line.strip():
                lines[path, number] = lines.get((path, number), "") + "".join(line.split())
    return _Preprocessed(macros, set(filter(_OVERLOADING_HEADER.fullmatch, files)), lines)
