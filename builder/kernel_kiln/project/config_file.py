"""`build.toml` as a file: read it within the limits, and report its errors with their lines."""

import re
import tomllib
from collections import Counter, deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from kernel_kiln.project.limits import MAX_BYTES, MAX_DEPTH, MAX_ERRORS, MAX_TOKENS, MAX_WORD
from kernel_kiln.util import Diagnostic, KilnError

# The path to a value: the names of tables, and indices in arrays.
Key = tuple[str | int, ...]

# Closing quotes are optional, so that nothing backtracks.
_TOKEN = re.compile(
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


class ConfigError(KilnError):
    """Lists the errors in a `build.toml`, each with its line and its key."""

    def __init__(self, path: Path, text: str, errors: list[Diagnostic]) -> None:
        lines = key_lines(text)
        self.entries = [(_line_of(e.key, lines), _with_key(e)) for e in errors[:MAX_ERRORS]]
        self.entries.sort(key=lambda entry: entry[0])
        if len(errors) == 1:
            line, error = self.entries[0]
            message = f"{path}:{line}: {error}"
        else:
            count = f"more than {MAX_ERRORS}" if len(errors) > MAX_ERRORS else len(errors)
            listed = [f"{path.name}:{line}: {error}" for line, error in self.entries]
            message = "\n  ".join([f"{path} has {count} errors:", *listed])
        codes = {error.code for error in errors}
        # These two need something other than an edit of the file, so they keep their own code.
        keeps_code = codes in ({"missing-source"}, {"old-edition"})
        super().__init__(message, errors[0].code if keeps_code else "config")


def bad_value(key: Key, message: str) -> Diagnostic:
    return Diagnostic("bad-value", message, key=key)


def first_errors(errors: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Stop looking once the report is full, since each suggestion takes time."""
    return list(islice(errors, MAX_ERRORS + 1))


def shown(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 200 else f"{text[:200]}..."


def _line_of(key: Key, lines: dict[Key, int]) -> int:
    """A key that is missing belongs on its table's line."""
    while key and key not in lines:
        key = key[:-1]
    return lines.get(key, 1)


def _with_key(error: Diagnostic) -> Diagnostic:
    names = [part for part in error.key if isinstance(part, str)]
    readable = [name if name.isprintable() and len(name) < 100 else shown(name) for name in names]
    return error._replace(subject=".".join(readable))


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
    for count, token in enumerate(_TOKEN.finditer(text)):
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


def key_lines(text: str) -> dict[Key, int]:
    """The line of each key and array entry of a valid text, which tomllib does not keep."""
    return _KeyScanner(text).lines


class _KeyScanner:
    """A small TOML parser that reads no values, and notes the line of each key."""

    def __init__(self, text: str) -> None:
        self.lines: dict[Key, int] = {}
        self._tokens: deque[tuple[str, int]] = deque()
        self._repeats: Counter[Key] = Counter()
        line = 1
        for word in _TOKEN.findall(text + "\n"):
            if not word.startswith("#"):
                self._tokens.append((word, line))
            line += word.count("\n")
        table: Key = ()
        while self._tokens:
            if self._take("["):
                table = self._header()
            elif not self._take("\n", "]"):
                self._value(self._key(table))

    def _take(self, *words: str) -> bool:
        is_next = self._tokens[0][0] in words
        if is_next:
            self._tokens.popleft()
        return is_next

    def _header(self) -> Key:
        is_array, line = self._take("["), self._tokens[0][1]
        key = self._key(())
        if is_array:
            self._repeats[key] += 1
            key = (*key, self._repeats[key] - 1)
        self.lines[key] = line
        return key

    def _key(self, key: Key) -> Key:
        while not self._take("=", "]"):
            word, line = self._tokens.popleft()
            if word != ".":
                # Below a [[table]], a name belongs to its latest entry.
                if key in self._repeats:
                    key = (*key, self._repeats[key] - 1)
                key = (*key, tomllib.loads(f"k={word}")["k"] if word[0] in "\"'" else word)
                self.lines.setdefault(key, line)
        return key

    def _value(self, key: Key) -> None:
        self.lines.setdefault(key, self._tokens[0][1])
        if self._take("["):
            index = 0
            while not self._take("]"):
                if not self._take(",", "\n"):
                    self._value((*key, index))
                    index += 1
        elif self._take("{"):
            while not self._take("}"):
                if not self._take(",", "\n"):
                    self._value(self._key(key))
        else:
            while self._tokens[0][0] not in (",", "]", "}", "\n"):
                self._tokens.popleft()
