"""Name a project's licence, from what it states or else from its licence file."""

import re
from pathlib import Path
from typing import NamedTuple

# Kiln must not put another's code under a licence of its own choosing.
NO_LICENSE = "unknown"
# The Hub's name for a licence that is in no list.
OWN_LICENSE = "other"
_FILES = ("LICEN[CS]E*", "[Ll]icen[cs]e*", "COPYING*")


class _Known(NamedTuple):
    name: str
    # Words of the text, without case or punctuation. A `*` is any run of them.
    phrases: str
    # A longer file has further terms.
    most_words: int


_BSD = "redistribution and use in source and binary forms*redistributions in binary form must"
# Of two that match, the first has a clause more.
_KNOWN = (
    _Known("MIT", "permission is hereby granted free of charge*the above copyright notice", 200),
    _Known("Apache-2.0", "apache license version 2 0*terms and conditions for use", 1660),
    _Known("Apache-2.0", "licensed under the apache license version 2 0", 120),
    _Known("BSD-4-Clause", f"{_BSD}*all advertising materials", 310),
    _Known("BSD-3-Clause", f"{_BSD}*endorse or promote products", 260),
    _Known("BSD-2-Clause", _BSD, 220),
    _Known("ISC", "permission to use copy modify and*for any purpose with or*provided that", 145),
    _Known("MPL-2.0", "mozilla public license version 2 0", 2500),
    _Known("AGPL-3.0", "gnu affero general public license version 3 19 november", 5700),
    _Known("LGPL-3.0", "gnu lesser general public license version 3 29 june", 1300),
    _Known("LGPL-2.1", "gnu lesser general public license version 2 1 february", 4500),
    _Known("GPL-3.0", "gnu general public license version 3 29 june", 5800),
    _Known("GPL-2.0", "gnu general public license version 2 june", 3100),
    _Known("BSL-1.0", "boost software license version 1 0", 240),
    _Known("Unlicense", "free and unencumbered software released into the public domain", 220),
)
# Names that leave the version open, and that the file may tell better.
_VAGUE = re.compile(
    r"(?i)(apache|bsd|mit|[al]?gpl|mozilla|gnu)\b(?!-\d).*|.*\b(see|file)\b.*|licen[cs]e.*"
)


def license_files(root: Path) -> list[Path]:
    found = {path for pattern in _FILES for path in root.glob(pattern) if path.is_file()}
    return sorted(path for path in found if path.suffix not in (".py", ".sh"))


def license_of(root: Path, stated: str) -> str:
    names = {_recognised(path.read_text("utf-8", "replace")) for path in license_files(root)}
    in_file = names.pop() if len(names) == 1 else OWN_LICENSE if names else NO_LICENSE
    is_exact = not _VAGUE.fullmatch(stated) or re.search(r" (AND|OR|WITH) ", stated)
    if stated and (is_exact or in_file in (OWN_LICENSE, NO_LICENSE)):
        return stated
    return in_file


def _recognised(text: str) -> str:
    terms = re.sub(r"(?im)^\W*copyright\s+(\(c\)|©|\d).*", "", text)
    words = re.findall(r"[a-z0-9]+", terms.lower())
    plain = " ".join(words)
    if not re.search(r"non ?commercial (use|purposes)|commons clause", plain):
        for known in _KNOWN:
            if len(words) <= known.most_words and re.search(
                known.phrases.replace("*", ".*"), plain
            ):
                return known.name
    return OWN_LICENSE
