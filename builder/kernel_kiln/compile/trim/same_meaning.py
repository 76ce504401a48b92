"""Rule out the ways in which fewer headers could change a source without breaking it."""

import re
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.compile.job import Job
from kernel_kiln.compile.records import read_depfile

# Without libstdc++'s own math.h and stdlib.h, `abs(1.5f)` is 1 and `sqrt(2.0f)` is a double.
_OVERLOADING_HEADER = re.compile(r".*/c\+\+/(.*/)?(math|stdlib|complex)\.h")
_UNQUALIFIED_MATH = re.compile(
    r"(?<![\w.>])(?<!std::)(f?abs|div|sqrt|cbrt|pow|exp(2|m1)?|log(2|10|1p|b)?|a?(sin|cos|tan)h?"
    r"|atan2|erfc?|[lt]gamma|ceil|floor|trunc|l*round|l*rint|nearbyint|fmod|modf|frexp|ldexp"
    r"|fm(a|in|ax)|fdim|hypot|copysign|nextafter|remainder|is(nan|inf|finite)|signbit)\s*\("
)


def find_difference(job: Job, trimmed: list[str], key: str) -> str | None:
    """After a trimmed compile, say why its object cannot be trusted, if it cannot."""
    own = job.records.own_files(read_depfile(job.depfile))
    if unseen := [path for path in own if job.records.absolute(path) not in job.text.files]:
        return f"it includes {unseen[0]} in a way that Kiln cannot follow"

    macros = job.text.tested_macros()
    # nvcc itself includes those headers first.
    has_math = not job.is_cuda and bool(_UNQUALIFIED_MATH.search(job.text.code))
    if not macros and not has_math:
        return None
    store = job.records.path(job.source, "same-meaning")
    directives = [re.findall(r"(?m)^\s*#.*", text) for text in job.text.files.values()]
    question = storage.fingerprint([key, has_math, directives])
    if storage.load(store) == question:
        return None
    (real_macros, real_headers), (our_macros, our_headers) = (
        _preprocessed(job, command) for command in (job.command, trimmed)
    )
    if not real_macros:
        return "it does not preprocess with the real headers"
    if differing := [name for name in macros if real_macros.get(name) != our_macros.get(name)]:
        return f"it tests {differing[0]}, which comes from a header that is left out"
    if has_math and real_headers != our_headers:
        return "it calls a math function whose overloads come from a header that is left out"
    if differing := [
        name
        for name in set(re.findall(r"\w+", job.text.code)) & set(our_macros)
        if our_macros[name] != real_macros.get(name) and name != "AT_PER_OPERATOR_HEADERS"
    ]:
        return f"its macro {min(differing)} depends on a header that is left out"
    storage.save(store, question)
    return None


def _preprocessed(job: Job, command: list[str]) -> tuple[dict[str, str], set[str]]:
    """Return the macros at the end of the source, and the overloading headers that it read."""
    # nvcc preprocesses for one architecture only.
    words = [word for word in command if word != "-c" and not word.startswith("-gencode")]
    output = job.records.path(job.source, "macros")
    status, _ = job.run(
        [*words, "-E", "-Xcompiler=-dD" if job.is_cuda else "-dD", "-o", str(output)]
    )
    text = Path(output).read_text(errors="replace") if status == 0 else ""
    output.unlink(missing_ok=True)
    macros = {}
    for action, name, value in re.findall(r"(?m)^#(define|undef) (\w+)(.*)", text):
        macros[name] = f"{action}{value}"
    files = set(re.findall(r'(?m)^# \d+ "(.*)"', text))
    return macros, {path for path in files if _OVERLOADING_HEADER.fullmatch(path)}
