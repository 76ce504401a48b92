"""Read the statements of a PYBIND11_MODULE, and say of each whether it can register ops."""

import ast
import keyword
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from kernel_kiln.adopt.edits import Edit, applied
from kernel_kiln.adopt.outline import Outline, arguments, closing
from kernel_kiln.adopt.signatures import PYTHON_USE, Signatures
from kernel_kiln.cxx.lexer import blank_literals, words_in

_PY = r"\b(?:py|pybind11)\s*::\s*"
MODULE_PARAMETER = re.compile(rf"{_PY}module_?\s*&?\s*(?P<name>\w*)")
PYBIND11_NAMES = re.compile(
    r"\b(using\s+namespace\s+(py|pybind11)::literals|namespace\s+py\s*=\s*pybind11)\s*;"
)
# These arguments of `def` make no difference to an op.
_NEEDLESS = re.compile(
    rf"{_PY}(call_guard<\s*{_PY}gil_scoped_release\s*>\(\)|return_value_policy::\w+|pos_only\(\))"
)
# From pybind11's words to those of bind_ops.h.
_TRANSLATIONS = {
    rf"{_PY}(?=(arg|kw_only|overload_cast)\b)": "bind_ops::",
    rf"{_PY}none\(\)": "std::nullopt",
    r'("\w+")_a\b': r"bind_ops::arg(\1)",
    r"(?<=\))\s*\.(noconvert|none)\(\w*\)": "",
}
_WRAPPED = re.compile(r"(?s)torch::wrap_pybind_function(?:_no_gil)?\((?P<function>.*)\)")
_STRING = re.compile(r'(?s)R"(?P<mark>\w*)\((?P<raw>.*?)\)(?P=mark)"|"(?:\\.|[^"\\])*"')


class Bound(NamedTuple):
    """A name that the module had."""

    name: str
    doc: str = ""
    is_constant: bool = False
    # Whether some builds may lack it.
    is_conditional: bool = False


@dataclass
class Statement:
    start: int
    end: int
    # As bind_ops.h takes it.
    translated: str = ""
    bound: list[Bound] = field(default_factory=list)
    # Why it must stay with pybind11.
    obstacle: str | None = None
    # Whether pybind11's statements may need it as well, as they may a `using`.
    is_shared: bool = False
    # The functions that it hands the module to, and so on, and the edits of their files.
    helpers: dict[str, set[Edit[str]]] = field(default_factory=dict)


class Reader:
    """Reads the bindings of one extension."""

    def __init__(self, outlines: Mapping[str, Outline]) -> None:
        self._outlines = outlines
        self._signatures = Signatures(outlines.values())
        self._entered: set[str] = set()

    def block(self, outline: Outline, opening: int, module: str) -> list[Statement]:
        """`module` is the name of its variable."""
        statements = []
        for start, end in self._spans(outline.bare, opening + 1, closing(outline.bare, opening)):
            statement = Statement(start, end, outline.text[start:end])
            self._read(statement, outline.code[start:end], module)
            has_directive = outline.code[start:end] != outline.uncommented[start:end]
            if has_directive or outline.is_conditional(start):
                statement.bound = [each._replace(is_conditional=True) for each in statement.bound]
            statements.append(statement)
        _hold_back_dependents(statements, outline)
        return statements

    def _spans(self, bare: str, index: int, end: int) -> Iterator[tuple[int, int]]:
        while first := re.compile(r"[^\s;]\w*").search(bare, index, end):
            index = first.start()
            is_compound = first[0] in ("if", "else", "for", "while", "try", "catch", "{")
            is_macro = first[0] in self._signatures.macros
            while index < end and bare[index] != ";":
                opened = bare[index]
                index = (closing(bare, index) if opened in "([{" else index) + 1
                # A macro may bring its own semicolon.
                if is_macro and opened == "(" and re.match(r"\s*\w", bare[index:end]):
                    break
                if is_compound and opened == "{":
                    break
            else:
                index = min(index + 1, end)
            yield first.start(), index

    def _read(self, statement: Statement, code: str, module: str) -> None:
        bare = blank_literals(code)
        call = re.fullmatch(r"(?s)(?:\w*::)*(?P<name>\w+)\s*(\((?P<given>.*)\))?\s*;?", code)
        constant = re.fullmatch(rf'(?s){module}\s*\.attr\("(?P<name>\w+)"\)\s*=(?P<value>.*)', code)
        if re.match(rf"{module}\s*\.\s*def\s*\(", bare):
            self._read_defs(statement, code, len(module))
        elif PYBIND11_NAMES.fullmatch(code):
            statement.translated, statement.is_shared = "", True
        elif re.match(r"(using|typedef)\b", bare) and not PYTHON_USE.search(bare):
            statement.is_shared = True
        elif re.match(rf"{module}\s*\.doc\(\)\s*=", bare) and not PYTHON_USE.search(bare):
            pass
        elif constant and not re.search(r"::|\b[a-z]\w*\s*[(<]", blank_literals(constant["value"])):
            statement.bound.append(Bound(constant["name"], is_constant=True))
        elif call and call["name"] in self._signatures.macros:
            self._read_macro(statement, call["name"], call["given"], module)
        elif call and (call["given"] or "").strip() == module:
            self._read_helper(statement, call["name"])
        elif kind := re.search(r"\b(class|enum)_\s*<\s*([\w:]+)", bare):
            statement.obstacle = f"{kind[2]} is {'a class' if kind[1] == 'class' else 'an enum'}"
        else:
            statement.obstacle = "this statement does not bind a function to the module itself"

    def _read_defs(self, statement: Statement, code: str, index: int) -> None:
        bare, edits = blank_literals(code), []
        while call := re.compile(r"\s*\.\s*def\s*\(").match(bare, index):
            spans = arguments(bare, call.end() - 1)
            index = spans[-1][1] + 1
            name, function, *extras = [*(code[start:end].strip() for start, end in spans), ""]
            name = _text_of(name)
            if not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name):
                statement.obstacle = "this function's name is computed, or does not suit an op"
                return
            if wrapped := _WRAPPED.fullmatch(function):
                start = code.index(function, spans[1][0])
                edits.append(Edit(start, start + len(function), wrapped["function"]))
                function = wrapped["function"].strip()
            edits += [
                Edit(start - 1, end, "")
                for start, end in spans[2:]
                if _NEEDLESS.fullmatch(code[start:end].strip())
            ]
            reason = self._signatures.obstacle(blank_literals(function)) or _in_extras(extras)
            if reason:
                statement.obstacle = f"{name} {reason}"
            statement.bound.append(Bound(name, doc="".join(map(_text_of, extras))))
        if bare[index:].strip() not in ("", ";"):
            statement.obstacle = "this statement does more than bind functions"
        statement.translated = _translated(applied(statement.translated, edits))

    def _read_macro(self, statement: Statement, name: str, given: str | None, module: str) -> None:
        code = _expanded(self._signatures.macros[name].removeprefix(" "), given)
        if name in self._entered or PYTHON_USE.search(code) or _translated(code) != code:
            statement.obstacle = f"the macro {name} uses pybind11"
            return
        self._entered.add(name)
        self._take(statement, self.block(Outline(f"{{{code}}}"), 0, module))
        self._entered.remove(name)

    def _read_helper(self, statement: Statement, name: str) -> None:
        """As in `bind_attention(m);`. All functions of that name change, or none."""
        found = [
            (path, outline, each, parameter)
            for path, outline in self._outlines.items()
            for each in outline.declarations
            if each.name == name and not each.template
            if (parameter := MODULE_PARAMETER.search(outline.bare, each.start, each.end))
        ]
        definitions = sum(each.body is not None for _, _, each, _ in found)
        if name in self._entered or not definitions:
            statement.obstacle = f"Kiln cannot tell what {name} binds"
            return
        self._entered.add(name)
        for path, outline, each, parameter in found:
            edits = statement.helpers.setdefault(path, set())
            edits.add(Edit(*parameter.span(), f"bind_ops::Module& {parameter['name']}".strip()))
            if each.body is not None:
                inner = self.block(outline, each.end - len(each.body) - 2, parameter["name"])
                edits.update(Edit(one.start, one.end, one.translated) for one in inner)
                self._take(statement, inner)
        self._entered.remove(name)
        if definitions > 1:
            statement.bound = [each._replace(is_conditional=True) for each in statement.bound]

    def _take(self, statement: Statement, inner: list[Statement]) -> None:
        for each in inner:
            statement.bound += each.bound
            statement.obstacle = statement.obstacle or each.obstacle
            for path, edits in each.helpers.items():
                statement.helpers.setdefault(path, set()).update(edits)


def _hold_back_dependents(statements: list[Statement], outline: Outline) -> None:
    """What stays may declare a variable that a function needs, or refer to a function by name."""
    pending = [each for each in statements if each.obstacle]
    for staying in pending:
        code = outline.code[staying.start : staying.end]
        names = {each.name for each in staying.bound} | set(re.findall(r'\.attr\("(\w+)"', code))
        variable = re.match(r"[\w:<>,&*\s]+?[\s&*](\w+)\s*[={(]", code)
        for each in (each for each in statements if not each.obstacle and each.bound):
            words = words_in(outline.bare[each.start : each.end])
            if names & {one.name for one in each.bound} or (variable and variable[1] in words):
                each.obstacle = f"{each.bound[0].name} goes with a statement that needs pybind11"
                pending.append(each)


def _in_extras(extras: list[str]) -> str | None:
    has_default = False
    for extra in (_translated(each) for each in extras if not _NEEDLESS.fullmatch(each)):
        # Under `using namespace py`, pybind11's names have no prefix.
        is_foreign = re.match(r"(?!bind_ops::|std::)[a-z][\w:]*\s*[(<]", extra)
        if is_foreign or PYTHON_USE.search(blank_literals(extra)):
            return f"is bound with {' '.join(extra.split())}"
        if extra.startswith("bind_ops::kw_only"):
            has_default = False
        elif extra.startswith("bind_ops::arg"):
            if has_default and "=" not in extra:
                return "has a parameter without a default after one with"
            has_default = "=" in extra
    return None


def _translated(code: str) -> str:
    for pattern, replacement in _TRANSLATIONS.items():
        code = re.sub(pattern, replacement, code)
    return code


def _text_of(code: str) -> str:
    """The value of a string literal, or of several in a row. Empty for anything else."""
    if _STRING.sub("", code).strip():
        return ""
    with suppress(SyntaxError, ValueError):
        return "".join(
            ast.literal_eval(part[0].replace("\\?", "?")) if part["raw"] is None else part["raw"]
            for part in _STRING.finditer(code)
        )
    return ""


def _expanded(definition: str, given: str | None) -> str:
    """One level of a macro, whose definition starts after its name."""
    if given is None or not definition.startswith("("):
        return definition
    listed, _, body = definition[1:].partition(")")
    call = f"({given})"
    values = (call[start:end].strip() for start, end in arguments(blank_literals(call), 0))
    meanings = dict(zip(words_in(listed), values, strict=False))

    def substitute(found: re.Match[str]) -> str:
        if found["name"] not in meanings:
            return found[0]
        return f'"{meanings[found["name"]]}"' if found["quote"] else meanings[found["name"]]

    body = re.sub(r'"[^"]*"|##|(?P<quote>#\s*)?(?P<name>\w+)', substitute, body)
    return re.sub(r"\s*##\s*", "", body)
