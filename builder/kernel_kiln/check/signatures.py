"""Compare C++ signatures as they are written. Only types that cannot be aliases ever differ."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from kernel_kiln.cxx.lexer import words_in
from kernel_kiln.util import plural

_Named = TypeVar("_Named", bound=Any)
# Stands for a namespace whose name is not known.
UNKNOWN_SCOPE = "?"
_NAMESPACES = re.compile(r"(?:::\s*)?\b(?:(?:torch|at|c10|std|stable|headeronly|__cxx11)\s*::\s*)+")
_MACRO = re.compile(r"[A-Z_][A-Z_0-9]+")
_KNOWN_ALIASES = {"int64_t": "long", "int32_t": "int", "IntArrayRef": "ArrayRef < long >"}
_PLAIN = {"ArrayRef", "Scalar", "ScalarType", "Tensor", "optional", "string", "vector"}
_PLAIN |= {"bool", "double", "float", "int", "long", "void", "<", ">", "&", "*", "const"}


class Function(NamedTuple):
    """A declaration or definition, from a source or from a symbol."""

    name: str
    scope: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    signature: str = ""
    place: str = ""
    # How many parameters have no default.
    required: int = 0
    is_internal: bool = False
    is_template: bool = False
    in_doubt: bool = False

    @property
    def path(self) -> str:
        return self.place.rpartition(":")[0]

    @property
    def identity(self) -> tuple[object, ...]:
        return self.scope, self.name, self.parameters

    def __str__(self) -> str:
        return f"{self.signature} ({self.place})" if self.place else self.signature


def by_name(items: Iterable[_Named]) -> dict[str, list[_Named]]:
    found: dict[str, list[_Named]] = {}
    for item in items:
        found.setdefault(item.name, []).append(item)
    return found


def is_unclear(scope: Iterable[str], macros: Collection[str]) -> bool:
    """Whether a namespace's name is not known, or may be a macro."""
    return any(name == UNKNOWN_SCOPE or name in macros or name.isupper() for name in scope)


def differences(wanted: Function, found: Function, macros: Collection[str] = ()) -> list[str]:
    """What certainly keeps `found` from being the definition of `wanted`."""
    reasons = []
    if wanted.name != found.name:
        reasons.append(f"it is called {found.name}")
    if wanted.scope != found.scope and not is_unclear(wanted.scope + found.scope, macros):
        theirs, ours = ("::".join(f.scope) or "the global namespace" for f in (found, wanted))
        reasons.append(f"it is in {theirs}, not in {ours}")
    if found.is_internal and not wanted.is_internal:
        reasons.append("it is static, or in an unnamed namespace")
    if found.is_template:
        reasons.append("it is a template")
    return reasons + parameter_differences(wanted.parameters, found.parameters, macros)


def parameter_differences(
    wanted: Sequence[str], found: Sequence[str], macros: Collection[str] = ()
) -> list[str]:
    both = (*wanted, *found)
    # A macro may stand for several parameters, and come from a header that was not read.
    if any(word in macros for word in words_in(*both)) or any(map(_MACRO.fullmatch, both)):
        return []
    if len(wanted) != len(found):
        return [f"it takes {plural(len(found), 'parameter')}, not {len(wanted)}"]
    reasons = []
    for number, (ours, theirs) in enumerate(zip(wanted, found, strict=True), 1):
        types = {_canonical(ours), _canonical(theirs)}
        if len(types) == 2 and None not in types:
            reasons.append(f"parameter {number} is {theirs}, not {ours}")
    return reasons


def _canonical(written: str) -> tuple[str, int] | None:
    """The type without `const`, and how many `const` matter. None if it may be an alias."""
    words = re.findall(r"\w+|\S", _NAMESPACES.sub(" ", written))
    text = re.sub(r"\blong (const )?int\b|\bint (const )?long\b", r"\1\2long", " ".join(words))
    words = " ".join(_KNOWN_ALIASES.get(word, word) for word in text.split()).split()
    if not _PLAIN.issuperset(words):
        return None
    # The last `const` is not part of a signature, unless a & or * follows.
    end = max((i for i, word in enumerate(words) if word in "&*"), default=-1)
    depth = consts = 0
    for index, word in enumerate(words):
        depth += (word == "<") - (word == ">")
        consts += word == "const" and (index < end or depth > 0)
    return " ".join(word for word in words if word != "const"), consts


def redefines_plain_type(name: str, target: str) -> bool:
    """Whether an alias gives a well-known name another meaning, as `Scalar = double` does."""
    if name not in _PLAIN and name not in _KNOWN_ALIASES:
        return False
    # `optional = std::optional<T>` only passes its parameter on.
    target = re.sub(r"<\s*[A-Z]\s*>", "", target)
    return "const" in target or _canonical(name) != _canonical(target)


def split_list(text: str) -> list[str]:
    """Split at the commas that no bracket encloses."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r"""->|"[^"]*"|'[^']*'|[][(){}<>,]""", text):
        depth += (mark[0] in ("(", "[", "{", "<")) - (mark[0] in (")", "]", "}", ">"))
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [part for part in (*parts, text[start:].strip()) if part]


class SimilarNames:
    """Find functions with nearly a given name, in time that does not grow with their number."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self._by_key: dict[str, list[Function]] = {}
        for function in functions:
            for key in _spellings(function.name):
                self._by_key.setdefault(key, []).append(function)

    def nearest(self, wanted: Function) -> Function | None:
        found = (f for key in _spellings(wanted.name) for f in self._by_key.get(key, ())[:8])
        return min(
            (f for f in found if f.name == wanted.name or _may_be_misspelt(wanted.name, f.name)),
            key=lambda f: (f.name != wanted.name, len(differences(wanted, f)), f.signature),
            default=None,
        )


def _spellings(name: str) -> list[str]:
    """The name, and each way to leave out one letter or one word."""
    words = name.lower().strip("_").split("_")
    whole = "".join(words)
    fewer_words = ["".join(words[:i] + words[i + 1 :]) for i in range(len(words))]
    fewer_letters = [whole[:i] + whole[i + 1 :] for i in range(len(whole))]
    return [name, *(key for key in dict.fromkeys([whole, *fewer_letters, *fewer_words]) if key)]


def _may_be_misspelt(wanted: str, name: str) -> bool:
    """One shared word is not enough: `gelu_new` is no misspelling of `gelu_fast`."""
    first, second = (text.lower().replace("_", "") for text in (wanted, name))
    is_typo = abs(len(first) - len(second)) <= 1 and len(set(first) ^ set(second)) <= 2
    return is_typo or first in second or second in first
