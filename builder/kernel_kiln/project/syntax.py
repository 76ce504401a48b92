"""`build.toml` as TOML: read it within the limits, or say why it is not TOML."""

import re
import tomllib
from pathlib import Path
from typing import Any

from kernel_kiln.project.config_errors import shown
from kernel_kiln.project.limits import MAX_BYTES, MAX_DEPTH, MAX_TOKENS, MAX_WORD
from kernel_kiln.util import KilnError

# Closing quotes are optional, so that nothing backtracks.
TOKEN = re.compile(
    r"""
      "{3}  (?: [^"\\]+ | \\. | "(?!"") )* "{0,5}   # A multi-line string.
    | "     (?: [^"\\\n]+ | \\. )*         "?       # A string.
    | '{3}  (?: [^']+ | '(?!'') )*         '{0,5}   # A multi-line literal string.
    | '     [^'\n]*                        '?       # A literal string.
    | \# [^\n]*                                     # A comment.
    | [][{}=,.\n]                                   # A sign, or the end of a line.
    | [^][{}=,.\s"'\#]+                             # A bare key, a number or a boolean.
    """,
    re.DOTALL | re.VERBOSE,
)
# How to fix a line that is not TOML. The first pattern that is found in the line decides.
_HINTS = (
    (r"\r(?!$)", "its lines end in a bare CR; save it with LF or CRLF"),
    (r"^\s*```", "remove the Markdown fence"),
    (r"^(<{7}|={7}|>{7})", "finish the merge, and remove its markers"),
    ("[\u2018\u2019\u201c\u201d]", 'use straight quotes (") in place of the curly ones'),
    (r"(^|[=\[,])\s*\d+\.\d+([af]|\+PTX|\.\d)", "put each capability or version in quotes"),
    (r'\\[^"\\]', r"write / in a path, and \\ for any other backslash"),
    (r"=\s*\[?\s*(?!true|false)[A-Za-z]", "put text in quotes"),
)


class _Decimal:
    """A number with a point, as it was typed: as a float, 2.10 would be reported as 2.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def read_text(path: Path) -> str:
    if not path.is_file():
        above = (each for each in path.absolute().parents if (each / path.name).is_file())
        hint = "name a kernel's folder, or start one with `kiln init`"
        if kernel := next(above, None):
            hint = f"name the kernel's folder, {kernel}, or go there"
        raise KilnError(f"there is no build.toml in {path.parent}; {hint}", "no-project")
    with path.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        message = f"{path} is over {MAX_BYTES >> 20} MiB, the most that Kiln reads"
        raise KilnError(f"{message}; shorten it (headers need not be listed)", "config")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"{path} is not UTF-8 (line {line}); save it with that encoding"
        raise KilnError(message, "config-syntax") from None


def parse(path: Path, text: str) -> dict[str, Any]:
    _check_limits(path, text)
    try:
        return tomllib.loads(text, parse_float=_Decimal)
    except tomllib.TOMLDecodeError as error:
        message = f"{path} is not valid TOML: {error}{_advice(text, str(error))}"
        raise KilnError(message, "config-syntax") from None


def _check_limits(path: Path, text: str) -> None:
    """tomllib recurses into brackets, and is quadratic in a key's parts and a number's digits."""
    depth = dots = 0
    for count, token in enumerate(TOKEN.finditer(text)):
        word = token[0]
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        dots = 0 if word in ("=", ",", "\n") else dots + (word == ".")
        if depth > MAX_DEPTH or dots >= MAX_DEPTH:
            limit = f"Kiln takes at most {MAX_DEPTH} levels of nesting; close or flatten them"
        elif len(word) > MAX_WORD and word[0] not in "\"'#":
            limit = f"Kiln takes at most {MAX_WORD} characters in a key or a number; shorten it"
        elif count >= MAX_TOKENS:
            limit = f"Kiln reads at most {MAX_TOKENS:,} words and signs; shorten the file"
        else:
            continue
        line = text.count("\n", 0, token.start()) + 1
        raise KilnError(f"{path}:{line}: {limit}", "config")


def _advice(text: str, complaint: str) -> str:
    place = re.search(r"\(at line (\d+), column \d+\)$", complaint)
    if not place:
        return "; close the last bracket or quote"
    line = text.split("\n")[int(place[1]) - 1][:1000]
    hint = next((hint for pattern, hint in _HINTS if re.search(pattern, line)), None)
    outside_strings = re.sub(r'"[^"]*"|#.*', "", line)
    odd = re.search(r"[^\t\r -~]", outside_strings)
    if odd and not hint:
        import unicodedata

        name = unicodedata.name(odd[0], "a control character").lower()
        hint = f"remove or retype U+{ord(odd[0]):04X} ({name})"
    return f", in {shown(line.strip())}; {hint or 'fix that line, or the end of the one before'}"
