"""Tell what cudafe++ would write after an edit that stays within the bodies of device functions.

cudafe++ turns the preprocessed source into the host compiler's input, and puts each such body in
`#if 0`. So its last output still holds, apart from the numbers of the lines that the edit moved.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, TypedDict

from kernel_kiln.cxx.lexer import code_only, words_in
from kernel_kiln.cxx.preprocessed import pieces

_MARKER = re.compile(r'\n# (?P<line>\d+)(?P<rest>(?: "(?P<path>.*)".*)?)(?=\n)')
# After the stand-in for a kernel or a device function. Never a lambda: its body picks its captures.
_DROPPED = re.compile(r"(?:\(___\);\}|return;\}|\) ;)\n#if 0(?=\n# \d+.*\n\{ *\n)")
_IF_0 = re.compile(r"\n#if 0\n.*?\n#endif(?=\n)", re.DOTALL)
# What `__FILE__, __LINE__` becomes in a check. Any other moved number counts as a change.
_PLACE = re.compile(
    r"""(?P<before> "(?P<path>[^"\\\n]+)" \s*,\s* (?:__func__\s*,\s*)?
                    (?:static_cast<\s*uint32_t>\s*\(\s*)? )
        (?P<line>\d+) (?=\s*[,)])""",
    re.VERBOSE,
)
# cudafe++ counts these through the whole file.
_GENERATED_NAME = re.compile(r"\b__[TC]\d+")
# An alias, unlike a type's own name, enters no symbol.
_GENERATED_ALIAS = re.compile(r"(?:typedef decltype\(\w+\) |namespace (?=\w+ =))(__T\d+)")
# It may evaluate such a call itself.
_BUILTIN_LINE = re.compile(r"__builtin_(LINE|COLUMN|source_location)")
_LOCATION = re.compile(r"(source_location|SourceLocation)\s*::\s*current")
# Other pragmas may reach beyond the body.
_FAR_PRAGMA = re.compile(r"^#(?!pragma (nv_)?unroll\b)", re.MULTILINE)


# A path, a line's number and its text.
Line = tuple[str, int, str]


class Outline(TypedDict):
    """A preprocessed source, without the bodies that cudafe++ dropped."""

    # All text between two of the project's lines is one hash, with no path.
    lines: list[Line]
    # The indexes of the lines that open such a body.
    openings: list[int]
    # The lines of each of those bodies, from its `{` to its `}`.
    bodies: list[list[Line]]


class Prediction(NamedTuple):
    host_text: str
    # Whether the host compiler would make the same code of it as of the last one.
    is_same_code: bool
    changed_bodies: list[list[Line]]
    # The names that those did not have before.
    new_words: set[str]


def outline_of(preprocessed: str, host_text: str, own: Collection[str]) -> Outline:
    """`own` are the project's files."""
    lines = _lines(preprocessed, own)
    # A header that is included twice may give a device function only once.
    places = Counter((path, number) for path, number, _ in lines)
    ends = _dropped_bodies(host_text, own)

    def opens_body(index: int, _: int) -> bool:
        path, number, text = lines[index]
        if (path, number) not in ends or places[path, number] > 1:
            return False
        if re.findall(r"[{}]", code_only(text)) != ["{"]:
            return False
        end = _end_of_body(lines, index)
        return end is not None and lines[end][:2] == (path, ends[path, number])

    outline = _without_bodies(lines, opens_body)
    assert outline is not None
    return outline


def predict(
    last: Outline, last_host_text: str, preprocessed: str, own: Collection[str]
) -> Prediction | None:
    """None if the edit reaches the host's code, or may."""
    openings = set(last["openings"])
    now = _without_bodies(_lines(preprocessed, own), lambda _, kept: kept in openings)
    if now is None or len(now["lines"]) != len(last["lines"]):
        return None
    pairs = list(zip(last["lines"], now["lines"], strict=True))
    numbers = _Renumbering(pairs)
    if any(old[0] != new[0] or numbers.in_checks(old[2]) != new[2] for old, new in pairs):
        return None
    changed, new_words = [], set[str]()
    for before, body in zip(last["bodies"], now["bodies"], strict=True):
        if _texts(before) != _texts(body):
            changed.append(body)
            new_words |= set(words_in(*_texts(body))) - set(words_in(*_texts(before)))
    moved = [(old[2], new[2]) for old, new in pairs if old[1] != new[1]]
    if not moved:
        return Prediction(last_host_text, True, changed, new_words)

    cut = start_of_own_text(last_host_text, own)
    head, tail = last_host_text[:cut], last_host_text[cut:]
    outside = "\n".join(text for _, _, text in last["lines"])
    if (
        numbers.is_ambiguous
        or _BUILTIN_LINE.search(outside)
        or any(_LOCATION.search(old) for old, _ in moved)
        or numbers.checks(outside) != numbers.checks(_live(tail))
    ):
        return None
    # Any statement or declaration may ask for its line, through a default argument.
    is_same_code = all(old == new and ";" not in old for old, new in moved)
    host_text = head + numbers.in_checks(numbers.in_markers(tail))
    return Prediction(host_text, is_same_code, changed, new_words)


def does_cicc_check(prediction: Prediction, host: str, device: str) -> bool:
    """Whether cicc will report any mistake in the changed bodies that cudafe++ would have.

    Both passes must see the same lines there. And no new name may be one that is declared only
    under `__CUDA_ARCH__`: it is as frequent in both texts, or the host's headers have it too.
    """
    paths = {body[0][0] for body in prediction.changed_bodies}
    lines = _lines(device, paths)
    for body in prediction.changed_bodies:
        (path, first, _), (_, last, _) = body[0], body[-1]
        if body != [line for line in lines if line[0] == path and first <= line[1] <= last]:
            return False
    headers = "".join(piece.text for piece in pieces(host) if piece.path.startswith("/"))
    new_words = prediction.new_words
    return all(word in headers or host.count(word) == device.count(word) for word in new_words)


def start_of_own_text(host_text: str, own: Collection[str]) -> int:
    """The very first marker names the source, although headers follow."""
    return next((p.offset for p in pieces(host_text) if p.offset and p.path in own), 0)


def stub_essence(stub: str) -> str:
    """A stub without its line numbers, and with its local variables counted from 0."""
    numbers: dict[str, int] = {}

    def renumbered(found: re.Match[str]) -> str:
        return f"__T{numbers.setdefault(found[0], len(numbers))}"

    words = re.sub(r"\b__T\d+\b", renumbered, _MARKER.sub("", stub)).split()
    return " ".join(words)


class _Renumbering:
    def __init__(self, pairs: list[tuple[Line, Line]]) -> None:
        self._shifts: dict[str, dict[int, int]] = {}
        self.is_ambiguous = False
        for (path, old, _), (_, new, _) in pairs:
            if path and self._shifts.setdefault(path, {}).setdefault(old, new - old) != new - old:
                self.is_ambiguous = True

    def _moved(self, path: str, line: str) -> int:
        """A line without text, such as the last of a macro's call, moves with the one above."""
        number = int(line)
        if not (shifts := self._shifts.get(path)):
            return number
        nearest = number if number in shifts else max((n for n in shifts if n < number), default=0)
        return number + shifts.get(nearest, 0)

    def checks(self, text: str) -> Counter[tuple[str, str]]:
        """The places that checks in this text name, as far as they move."""
        places = [(found["path"], found["line"]) for found in _PLACE.finditer(text)]
        return Counter(place for place in places if self._moved(*place) != int(place[1]))

    def in_checks(self, text: str) -> str:
        return _PLACE.sub(lambda f: f"{f['before']}{self._moved(f['path'], f['line'])}", text)

    def in_markers(self, host_text: str) -> str:
        path = ""

        def moved(marker: re.Match[str]) -> str:
            nonlocal path
            path = marker["path"] or path
            return f"\n# {self._moved(path, marker['line'])}{marker['rest']}"

        return _MARKER.sub(moved, f"\n{host_text}")[1:]


def _texts(lines: list[Line]) -> list[str]:
    return [text for _, _, text in lines]


def _live(host_text: str) -> str:
    return _MARKER.sub("", _IF_0.sub("", host_text))


def _dropped_bodies(host_text: str, own: Collection[str]) -> dict[tuple[str, int], int]:
    """The line of each body's `}`, by the place of its `{`."""
    ends, text = {}, f"\n{host_text[start_of_own_text(host_text, own) :]}"
    aliases = set(_GENERATED_ALIAS.findall(host_text))
    named = [
        (marker.start(), marker["path"]) for marker in _MARKER.finditer(text) if marker["path"]
    ]
    # An edit above such a name could change it.
    names = [found for found in _GENERATED_NAME.finditer(text) if found[0] not in aliases]
    start = names[-1].end() if names else 0
    for found in _DROPPED.finditer(text, start):
        markers = list(_MARKER.finditer(text, found.end(), text.index("\n#endif", found.end())))
        path = next(path for offset, path in reversed(named) if offset <= found.end())
        if path in own:
            ends[path, int(markers[0]["line"])] = int(markers[-1]["line"])
    return ends


def _lines(preprocessed: str, own: Collection[str]) -> list[Line]:
    lines: list[Line] = []
    for path, number, text in _fragments(preprocessed, own):
        # A macro from a system header breaks its line into several.
        if path and lines and lines[-1][:2] == (path, number):
            text = f"{lines.pop()[2]} {text}"
        lines.append((path, number, text))
    return lines


def _fragments(preprocessed: str, own: Collection[str]) -> Iterator[Line]:
    others: list[str] = []
    for path, first_line, _, text in pieces(preprocessed):
        if path not in own:
            others.append(f"{path}:{first_line}:{text}")
            continue
        if others:
            yield "", 0, _hash_of(others)
            others.clear()
        # Spaces at the ends of a line matter only in a raw string.
        keeps_spaces = 'R"' in text
        for number, line in enumerate(text.split("\n"), first_line):
            if keeps_spaces or line.strip():
                yield path, number, line if keeps_spaces else line.strip()
    yield "", 0, _hash_of(others)


def _hash_of(texts: list[str]) -> str:
    return hashlib.sha256(os.fsencode("".join(texts))).hexdigest()


def _end_of_body(lines: list[Line], opening: int) -> int | None:
    """The index of the line that starts with the closing brace, if the body is that plain."""
    depth = 0
    for index in range(opening + 1, len(lines)):
        path, _, text = lines[index]
        if path != lines[opening][0] or _FAR_PRAGMA.search(text) or 'R"' in text:
            return None
        if depth == 0 and text.lstrip().startswith("}"):
            return index
        for brace in re.findall(r"[{}]|<%|%>", code_only(text)):
            depth += 1 if brace in ("{", "<%") else -1
            if depth < 0:
                return None
    return None


def _without_bodies(lines: list[Line], opens_body: Callable[[int, int], bool]) -> Outline | None:
    """`opens_body` gets a line's index among all lines, and among those that are kept."""
    outline, index = Outline(lines=[], openings=[], bodies=[]), 0
    while index < len(lines):
        kept, following = len(outline["lines"]), index + 1
        outline["lines"].append(lines[index])
        if opens_body(index, kept):
            end = _end_of_body(lines, index)
            if end is None:
                return None
            outline["openings"].append(kept)
            outline["bodies"].append(lines[index : end + 1])
            following = end
        index = following
    return outline
