"""Tell whether a function that pybind11 binds can be an op.

The compiler deduces the schema. This only looks for a reason to leave the function as it is.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from kernel_kiln.adopt.outline import Declaration, Outline, arguments, closing, declarations_in
from kernel_kiln.cxx.lexer import words_in

PYTHON_USE = re.compile(r"\b(py|pybind11|python)\s*::|\b(Py[A-Z_]|THP[A-Z]|PYBIND11_)\w+")
# An op runs without the GIL in any case.
GIL_RELEASE = re.compile(r"\b(py|pybind11)::gil_scoped_release\s+\w+\s*(\{\s*\})?\s*;")

_QUALIFIERS = {"const", "std", "at", "c10", "torch", "autograd", "typename"}
_SPECIFIERS = {"static", "inline", "extern", "constexpr", "__host__", "__forceinline__", "void"}
# What bind_ops.h converts.
_TYPE = re.compile(
    r"""(?x) Tensor | Variable | TensorList | (variable|tensor)_list | Scalar | Device | Generator
      | bool | short | u?int | long | (un)?signed | u?int(\d+|ptr)_t | s?size_t | ptrdiff_t
      | float | double | string | string_view | \d+
      | optional | vector | array | (Int)?ArrayRef | tuple | pair | (unordered_)?map"""
)
# An op takes these, but would return a number in their place.
_ONLY_TAKEN = {"ScalarType", "Dtype", "Layout", "MemoryFormat"}
_CHARACTERS = re.compile(r"\b(const\s+char|char\s+const)\s*\*|\b(un)?signed\s+char\b")
_ALIAS = re.compile(
    r"""(?x) \busing \s+ (?P<name>\w+) \s*= (?P<type>[^;]*) ;
      | \btypedef \b (?P<old_type>[^;{]*?) \b(?P<old_name>\w+) \s*;"""
)
_CAST = re.compile(
    r"""(?sx) (\w+::overload_cast|static_cast) \s* <(?P<type>.*)> \s* \( (?P<inner>[^()]*) \)
      | \( (?P<c_type> .* \(\s*\*\s*\) .* \) ) \s* \) \s* \(? (?P<c_inner>[^()]*) \)?"""
)
_POINTER = re.compile(r"(?s)&?\s*(?P<qualifier>[\w:]*?)(?P<name>\w+)\s*(<(?P<given>.*)>)?")


class Signatures:
    """What the files of one extension declare."""

    def __init__(self, outlines: Iterable[Outline]) -> None:
        self.declared: dict[str, list[Declaration]] = defaultdict(list)
        self.macros: dict[str, str] = {}
        self._aliases: dict[str, list[str]] = defaultdict(list)
        for outline in outlines:
            self.macros |= outline.macros
            for declaration in outline.declarations:
                self.declared[declaration.name].append(declaration)
            for alias in _ALIAS.finditer(outline.bare):
                name = alias["name"] or alias["old_name"]
                self._aliases[name].append(alias["type"] or alias["old_type"])

    def obstacle(self, function: str) -> str | None:
        """Why the second argument of a `def` cannot become an op, if it cannot."""
        if function.startswith("["):
            return self._in_lambda(function) or self._use_of_python(function)
        if cast := _CAST.fullmatch(function):
            function = (cast["inner"] or cast["c_inner"]).strip()
        pointer = _POINTER.fullmatch(function)
        if not pointer:
            return "is not a plain function or lambda"
        candidates = list(self._functions(pointer["name"], words_in(pointer["qualifier"])))
        for each in candidates:
            # The arguments of the template stand for its parameters.
            own = set(words_in(each.template)) - set(self.declared)
            result = self._result(each.before, each.after, each.body or "")
            if reason := self._in_signature(each.after, result, own):
                return reason
        return self._use_of_python(pointer["name"])

    def _functions(self, name: str, qualifier: list[str]) -> Iterator[Declaration]:
        found = [each for each in self.declared.get(name, ()) if each.kind == "function"]
        in_scope = [each for each in found if list(each.scope[-1:]) == qualifier[-1:]]
        yield from in_scope or found
        for owner in self.declared.get(qualifier[-1], ()) if qualifier else ():
            yield from (each for each in declarations_in(owner.body or "") if each.name == name)

    def _in_lambda(self, text: str) -> str | None:
        captures = closing(text, 0)
        head, _, body = text[captures + 1 :].partition("{")
        head = head.strip() if head.strip().startswith("(") else f"(){head}"
        return self._in_signature(head, self._result("auto", head, body), set())

    def _result(self, before: str, after: str, body: str) -> str:
        """A deduced type is known only as far as it is that of a call."""
        if "auto" not in words_in(before):
            return before
        if trailing := after[closing(after, 0) :].partition("->")[2]:
            return trailing
        if re.search(r"\breturn\s+(new\b|&|[^;]*\.(scalar_type|layout)\(\)\s*;)", body):
            return "auto"
        types = []
        for name in re.findall(r"\breturn\s+(?:\w+::)*(\w+)\s*[({]", body):
            for each in self.declared.get(name, ()):
                types += [name] if each.kind == "class" else [] if each.template else [each.before]
        return " ".join(types).replace("auto", "")

    def _in_signature(self, listed: str, result: str, allowed: set[str]) -> str | None:
        for start, end in arguments(listed, 0):
            written = listed[start:end].partition("=")[0]
            unnamed = re.sub(r"(?<=[\s&*>])\w+\s*$", "", written)
            written = unnamed if set(words_in(unnamed)) - _QUALIFIERS else written
            if not self._is_ordinary(written, allowed | _ONLY_TAKEN):
                return f"takes {' '.join(written.split())}"
        # Such a word is a macro that exports the function.
        result = re.sub(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b", "", result)
        if not self._is_ordinary(result, allowed):
            words = (word for word in result.split() if word not in _SPECIFIERS)
            return f"returns {' '.join(words)}"
        return None

    def _is_ordinary(self, written: str, allowed: set[str]) -> bool:
        written = _CHARACTERS.sub("", written)
        if re.search(r"[*(\[]|\.\.\.", written):
            return False
        # The words before a `::` name namespaces.
        for word in set(re.findall(r"\b\w+\b(?!\s*::)", written)) - _QUALIFIERS - _SPECIFIERS:
            meanings = self._aliases.get(word) or (
                [self.macros[word]] if word in self.macros else []
            )
            if word in allowed:
                continue
            if meanings:
                if not all(self._is_ordinary(each, allowed | {word}) for each in meanings):
                    return False
            elif not _TYPE.fullmatch(word) or self._is_own_class(word, written):
                return False
        return not PYTHON_USE.search(written)

    def _is_own_class(self, word: str, written: str) -> bool:
        is_librarys = re.search(rf"\b(std|at|c10|torch)::{word}\b", written)
        return not is_librarys and any(d.kind == "class" for d in self.declared.get(word, ()))

    def _use_of_python(self, code: str) -> str | None:
        if _uses_python(code) or not self._python_users.isdisjoint(words_in(code)):
            return "uses Python's or pybind11's own functions"
        return None

    @cached_property
    def _python_users(self) -> set[str]:
        """The names of all that may need the GIL, itself or through what it calls."""
        texts = dict(self.macros)
        for name, declarations in self.declared.items():
            for each in declarations:
                owner = each.scope[-1] if each.scope and each.scope[-1] in self.declared else name
                for key in {name, owner}:
                    texts[key] = f"{texts.get(key, '')} {each.after} {each.body or ''}"
        users = {name for name, text in texts.items() if _uses_python(text)}
        words = {name: set(words_in(text)) for name, text in texts.items()} if users else {}
        while more := {name for name in words.keys() - users if words[name] & users}:
            users |= more
        return users


def _uses_python(code: str) -> bool:
    return bool(PYTHON_USE.search(GIL_RELEASE.sub("", code)))
