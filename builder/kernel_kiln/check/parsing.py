"""What tree-sitter finds in one C++ or CUDA file."""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from kernel_kiln.check.conditions import Active
from kernel_kiln.check.signatures import Function, split_list

# What is not C++, or is a macro that the grammar would trip over.
_FOREIGN = re.compile(
    r"\b__(?:global|device|host|forceinline|restrict|shared)__\b|<<<[^;]*?>>>"
    r"|\b(?:REGISTER_EXTENSION|__launch_bounds__)\s*\([^()]*\)"
)
_NAME = r"(?:::)?((?:\w+::)*)(\w+)"
_POINTER = re.compile(rf"(?:(?:TORCH_BOX|TORCH_FN)\()?&?{_NAME}\)?")
_CAST = re.compile(rf"static_cast<.*?\(\s*\*\s*\)\s*\((.*)\)\s*>\s*\(\s*&?\s*{_NAME}\s*\)", re.S)
_EXPORT = re.compile(rf"(?m)^ *TVM_FFI_DLL_EXPORT_TYPED_FUNC\(\s*\w+\s*,\s*&?{_NAME}\s*\);?")
_EXPORTER = Function("TVM_FFI_DLL_EXPORT_TYPED_FUNC", (), (), "")


class Use(NamedTuple):
    name: str
    qualifier: tuple[str, ...]
    caller: Function
    # The calls around it that look like macros, which may drop their arguments.
    macros: tuple[str, ...]
    # Of a call, or the parameters that a cast names.
    arguments: int | None = None
    cast: tuple[str, ...] | None = None


class Registration(NamedTuple):
    """A `def` or an `impl`. The op is None if it is not written out."""

    op: str | None
    schema: str | None
    implements: bool
    key: str
    function: Use | None
    by_address: bool
    place: str
    in_doubt: bool


@dataclass
class Parsed:
    declarations: list[Function] = field(default_factory=list)
    definitions: list[Function] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    registrations: list[Registration] = field(default_factory=list)
    # Sorted offsets: where each function starts and ends, and where each body does.
    understood: list[int] = field(default_factory=list)
    bodies: list[int] = field(default_factory=list)

    def in_body(self, offset: int) -> bool:
        return bisect(self.bodies, offset) % 2 == 1

    def understands(self, offset: int) -> bool:
        return bisect(self.understood, offset) % 2 == 1


def parse(path: str, active: Active, *, with_bodies: bool) -> Parsed:
    code = _EXPORT.sub(_blank, _FOREIGN.sub(_blank, active.code))
    # One byte for each character, so that offsets agree with the text's.
    tree = _parser().parse(code.encode("ascii", errors="replace"))
    parsed = Parsed()
    for node, scope, is_template in _outermost(tree.root_node):
        function = _function(node, scope, is_template, path, active)
        body = node.child_by_field_name("body")
        if function is None or (body is None and node.has_error):
            continue
        is_macro = node.child_by_field_name("type") is None
        if body is not None:
            parsed.understood += [(body if is_macro else node).start_byte, node.end_byte]
            parsed.bodies += [body.start_byte, body.end_byte]
            parsed.definitions += [] if is_macro else [function]
            if with_bodies:
                _read_body(body, function, is_macro, path, active, parsed)
        elif not is_macro:
            parsed.understood += [node.start_byte, node.end_byte]
            is_defaulted = node.type == "function_definition"
            (parsed.definitions if is_defaulted else parsed.declarations).append(function)
    for export in _EXPORT.finditer(active.code):
        parsed.understood += export.span()
        if active.code.count("\n", 0, export.start()) + 1 not in active.doubtful_lines:
            parsed.uses.append(Use(export[2], _qualifier(export[1]), _EXPORTER, ()))
    parsed.understood.sort()
    return parsed


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_cpp.language()))


def _text(node: Node | None) -> str:
    return " ".join((node.text or b"").decode().split()) if node else ""


def _line(node: Node) -> int:
    return node.start_point[0] + 1


def _outermost(root: Node) -> Iterator[tuple[Node, tuple[str, ...], bool]]:
    """Each declaration or definition outside classes and functions, with its namespaces."""
    pending: list[tuple[Node, tuple[str, ...], bool]] = [(root, (), False)]
    while pending:
        node, scope, is_template = pending.pop()
        if node.type in ("declaration", "function_definition"):
            yield node, scope, is_template
            continue
        if node.type == "namespace_definition":
            name = _text(node.child_by_field_name("name")).replace(" ", "")
            scope += ("?",) if _text(node.children[0]) == "inline" else tuple(name.split("::"))
        elif node.type == "linkage_specification":
            # Such a function may come from any library, whatever its namespace.
            scope += ("?",)
        elif node.type not in ("translation_unit", "declaration_list", "template_declaration"):
            continue
        is_template = node.type == "template_declaration"
        pending += [(child, scope, is_template) for child in reversed(node.named_children)]


def _function(
    node: Node, scope: tuple[str, ...], is_template: bool, path: str, active: Active
) -> Function | None:
    declarator = node.child_by_field_name("declarator")
    while declarator and declarator.type in ("pointer_declarator", "reference_declarator"):
        declarator = declarator.named_children[-1]
    if not declarator or declarator.type != "function_declarator":
        return None
    named = re.fullmatch(
        _NAME, _text(declarator.child_by_field_name("declarator")).replace(" ", "")
    )
    listed = declarator.child_by_field_name("parameters")
    if not named or not listed:
        return None
    parameters = [child for child in listed.named_children if _text(child) != "void"]
    head = " ".join((node.text or b"")[: declarator.end_byte - node.start_byte].decode().split())
    lines = range(_line(node), declarator.end_point[0] + 2)
    is_declaration = node.child_by_field_name("body") is None
    # `Table table(size);` reads as a function too.
    may_be_variable = bool(parameters) and all(
        re.fullmatch(r"[\w:]+", _text(child)) and child.children[0].type != "primitive_type"
        for child in parameters
    )
    may_be_variable &= _text(node.child_by_field_name("type")) != "void"
    is_optional = is_declaration and (may_be_variable or bool(re.search(r"\bweak\b", _text(node))))
    return Function(
        name=named[2],
        # A qualified name may lean on `using namespace`.
        scope=(*filter(None, scope), *(["?"] if named[1] else [])),
        parameters=tuple(map(_parameter_type, parameters)),
        signature=head.replace("( ", "("),
        place=f"{path}:{_line(node)}",
        required=sum(child.type == "parameter_declaration" for child in parameters),
        is_internal="" in scope or bool(re.match(r"[^(]*\b(static|inline|constexpr)\b", head)),
        is_template=is_template,
        in_doubt=is_optional or declarator.has_error or not active.doubtful_lines.isdisjoint(lines),
    )


def _parameter_type(node: Node) -> str:
    name = node.child_by_field_name("declarator")
    while name and name.type != "identifier" and name.named_children:
        name = name.child_by_field_name("declarator") or name.named_children[-1]
    text = (node.text or b"").decode()
    if name and name.type == "identifier":
        text = text[: name.start_byte - node.start_byte] + text[name.end_byte - node.start_byte :]
    return " ".join(text.partition("=")[0].split())


def _read_body(
    body: Node, owner: Function, is_macro: bool, path: str, active: Active, parsed: Parsed
) -> None:
    is_impl_block = is_macro and "LIBRARY_IMPL" in owner.name and len(owner.parameters) == 3
    block_key = owner.parameters[1] if is_impl_block else ""
    own_names = set(re.findall(r"\w+", owner.signature.partition("(")[2]))
    pending: list[tuple[Node, bool, tuple[str, ...]]] = [(body, owner.is_template, ())]
    while pending:
        node, in_doubt, macros = pending.pop()
        callee, listed = map(node.child_by_field_name, ("function", "arguments"))
        in_doubt = in_doubt or _may_be_dropped(node)
        is_macro_call = callee and callee.type == "identifier" and _text(callee).isupper()
        inner = (*macros, _text(callee)) if is_macro_call else macros
        pending += [(child, in_doubt, inner) for child in reversed(node.named_children)]
        if node.type in ("declaration", "parameter_declaration"):
            declarators = node.children_by_field_name("declarator")
            own_names.update(word for d in declarators for word in re.findall(r"\w+", _text(d))[:1])
        if node.type != "call_expression" or not callee or not listed:
            continue
        arguments = listed.named_children
        lines = range(_line(node), node.end_point[0] + 2)
        in_doubt |= listed.has_error or not active.doubtful_lines.isdisjoint(lines)
        use = None
        if _text(callee.child_by_field_name("field")) in ("def", "impl") and arguments:
            is_def = _text(callee.child_by_field_name("field")) == "def"
            # pybind11 takes the function second, and then its doc and its arguments' names.
            arguments = arguments[:2] if owner.name == "PYBIND11_MODULE" else arguments
            *found, use = _registration(is_def, arguments, block_key, (owner, macros))
            use = None if use and use.name in own_names else use
            where = ("&" in _text(arguments[-1]), f"{path}:{_line(node)}", in_doubt or bool(macros))
            parsed.registrations.append(Registration._make([*found, use, *where]))
        elif callee.type != "field_expression" and (named := re.fullmatch(_NAME, _text(callee))):
            use = Use(named[2], _qualifier(named[1]), owner, macros, len(arguments))
        if use and not in_doubt and use.name not in own_names:
            parsed.uses.append(use)


def _may_be_dropped(node: Node) -> bool:
    """Whether what is inside may leave no call in the object."""
    if node.type in ("if_statement", "conditional_expression"):
        condition = _text(node.child_by_field_name("condition"))
        is_constant = re.fullmatch(r"\(?\s*!?[\w:]+\s*\)?", condition)
        return bool(is_constant) or any(child.type == "constexpr" for child in node.children)
    return node.type in ("decltype", "sizeof_expression", "requires_expression")


def _registration(
    is_def: bool, arguments: list[Node], block_key: str, within: tuple[Function, tuple[str, ...]]
) -> tuple[str | None, str | None, bool, str, Use | None]:
    first, rest = _text(arguments[0]), [_text(argument) for argument in arguments[1:]]
    # Tags come in braces, or by name.
    rest = [text for text in rest if not text.startswith("{") and "Tag::" not in text]
    written = None
    if re.fullmatch(r'("(?:\\.|[^"\\])*"\s*)+', first):
        written = "".join(re.findall(r'"((?:\\.|[^"\\])*)"', first))
    op = written and written.partition("(")[0].rpartition("::")[2].strip()
    schema = written if is_def and written and "(" in written else None
    use = None
    if rest and (pointer := _POINTER.fullmatch(rest[-1].replace(" ", ""))):
        use = Use(pointer[2], _qualifier(pointer[1]), *within)
    elif rest and (cast := _CAST.search(rest[-1])):
        use = Use(cast[3], _qualifier(cast[2]), *within, cast=tuple(split_list(cast[1])))
    return op, schema, bool(rest), rest[0] if len(rest) == 2 else block_key, use


def _qualifier(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split("::")))
