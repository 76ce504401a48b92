"""What tree-sitter finds in one C++ or CUDA file."""

import re
from bisect import bisect, bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from kernel_kiln.check.bodies import Registration, Use, qualifier_of, read_body
from kernel_kiln.check.conditions import Active, without_literals
from kernel_kiln.check.nodes import QUALIFIED_NAME, declared_name, line_of, text_of, words_of
from kernel_kiln.check.signatures import Function

# What is not C++, or is a macro that the grammar would trip over.
_FOREIGN = re.compile(
    r"\b__(?:global|device|host|restrict|shared)__\b|<<<[^;]*?>>>"
    r"|\b(?:REGISTER_EXTENSION|__launch_bounds__)\s*\([^()]*\)"
)
_EXPORTER = "TVM_FFI_DLL_EXPORT_TYPED_FUNC"
_EXPORT = re.compile(rf"(?m)^ *{_EXPORTER}\(\s*\w+\s*,\s*&?{QUALIFIED_NAME}\s*\);?")
# A declaration with one of these needs no definition of its name.
_SELF_SUFFICIENT = re.compile(r"\b_*(weak(ref)?_*\s*[(),\]]|(alias|ifunc|asm)_*\s*\()")
_BUILT_IN = ("primitive_type", "sized_type_specifier")
_CLASSES = ("class_specifier", "struct_specifier", "union_specifier")


@dataclass
class Parsed:
    declarations: list[Function] = field(default_factory=list)
    definitions: list[Function] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    registrations: list[Registration] = field(default_factory=list)
    # The names of the variables outside classes and functions.
    variables: set[str] = field(default_factory=set)
    # Sorted offsets: where each function starts and ends, each body, and each class's members.
    understood: list[int] = field(default_factory=list)
    bodies: list[int] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)

    def in_body(self, offset: int) -> bool:
        return bisect(self.bodies, offset) % 2 == 1

    def in_class(self, offset: int) -> bool:
        return bisect(self.classes, offset) % 2 == 1

    def understands(self, offset: int) -> bool:
        return bisect(self.understood, offset) % 2 == 1


class _Context(NamedTuple):
    """Where a node is. An unnamed namespace is "", and one that is not known is "?"."""

    scope: tuple[str, ...] = ()
    # How many braces are open.
    depth: int = 0
    is_template: bool = False


class _Braces:
    """A second opinion on nesting: after an error, the parser may close a namespace too soon."""

    def __init__(self, code: str) -> None:
        code = without_literals(code)
        self._opening = [found.start() for found in re.finditer(r"\{", code)]
        self._closing = [found.start() for found in re.finditer(r"\}", code)]

    def confirm(self, depth: int, offset: int) -> bool:
        counted = bisect_left(self._opening, offset) - bisect_left(self._closing, offset)
        return counted == depth and len(self._opening) == len(self._closing)


def parse(path: str, active: Active, exits: Collection[str], *, with_bodies: bool) -> Parsed:
    """`exits` are the project's functions and macros after which nothing runs."""
    code = _EXPORT.sub(_blank, _FOREIGN.sub(_blank, active.code))
    code = code.replace("__forceinline__", "inline".ljust(len("__forceinline__")))
    # One byte for each character, so that offsets agree with the text's.
    tree = _parser().parse(code.encode("ascii", errors="replace"))
    parsed, braces = Parsed(), _Braces(code)
    for node, context in _outermost(tree.root_node):
        if not braces.confirm(context.depth, node.start_byte):
            context = context._replace(scope=(*context.scope, "?"))
        body = node.child_by_field_name("body")
        if node.type in _CLASSES:
            parsed.classes += body.byte_range if body and not node.has_error else ()
        elif node.type == "enum_specifier":
            entries = body.named_children if body else []
            parsed.variables.update(text_of(each.child_by_field_name("name")) for each in entries)
        elif body is None:
            _add_declaration(parsed, node, context, path, active)
        elif function := _function(node, context, path, active):
            _add_definition(parsed, node, body, function)
            lines = active.doubtful_lines
            for found in read_body(body, function, lines, exits) if with_bodies else ():
                if isinstance(found, Use):
                    parsed.uses.append(found)
                else:
                    parsed.registrations.append(found)
    for export in _EXPORT.finditer(active.code):
        parsed.understood += export.span()
        line = active.code.count("\n", 0, export.start()) + 1
        if line not in active.doubtful_lines:
            exporter = Function(_EXPORTER, (), (), "", f"{path}:{line}")
            parsed.uses.append(Use(export[2], qualifier_of(export[1]), exporter, ()))
    parsed.understood.sort()
    return parsed


def _add_definition(parsed: Parsed, node: Node, body: Node, function: Function) -> None:
    is_macro = node.child_by_field_name("type") is None
    parsed.understood += [(body if is_macro else node).start_byte, node.end_byte]
    parsed.bodies += body.byte_range
    if not is_macro:
        parsed.definitions.append(function)


def _add_declaration(
    parsed: Parsed, node: Node, context: _Context, path: str, active: Active
) -> None:
    function = _function(node, context, path, active)
    declarators = node.children_by_field_name("declarator")
    if function is None:
        parsed.variables.update(text_of(declared_name(each)) for each in declarators)
    elif node.child_by_field_name("type") and not node.has_error:
        # Of `void f(), g();` only the first is read.
        parsed.understood += [node.start_byte, declarators[0].end_byte]
        # A word after the parameters may be a macro for an attribute.
        listed = _function_declarator(node)
        last = listed.child_by_field_name("parameters") if listed else None
        tail = (node.text or b"")[(last or node).end_byte - node.start_byte :].decode()
        has_macro = re.match(r"\s*(noexcept\s*)?[A-Z]", tail)
        if has_macro or _SELF_SUFFICIENT.search(text_of(node)):
            parsed.definitions.append(replace(function, in_doubt=True))
        is_defaulted = node.type == "function_definition"
        (parsed.definitions if is_defaulted else parsed.declarations).append(function)


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_cpp.language()))


def _outermost(root: Node) -> Iterator[tuple[Node, _Context]]:
    """Each declaration, definition or type that is outside classes and functions."""
    pending = [(root, _Context())]
    while pending:
        node, context = pending.pop()
        if node.type in ("declaration", "function_definition", "enum_specifier", *_CLASSES):
            yield node, context
            continue
        scope, depth, _ = context
        if node.type == "namespace_definition":
            name = node.child_by_field_name("name")
            is_inline = "inline" in (text_of(node.children[0]), *words_of(name))
            is_misread = any(child.is_error for child in node.children)
            scope += ("?",) if is_inline or is_misread else tuple(words_of(name) or [""])
        elif node.type == "linkage_specification":
            # Such a function may come from any library, whatever its namespace.
            scope += ("?",)
        elif node.type == "declaration_list":
            depth += 1
        elif node.type not in ("translation_unit", "template_declaration"):
            continue
        inner = _Context(scope, depth, node.type == "template_declaration")
        pending += [(child, inner) for child in reversed(node.named_children)]


def _function_declarator(node: Node) -> Node | None:
    declarator = node.child_by_field_name("declarator")
    while declarator and declarator.type in ("pointer_declarator", "reference_declarator"):
        declarator = declarator.named_children[-1]
    return declarator if declarator and declarator.type == "function_declarator" else None


def _function(node: Node, context: _Context, path: str, active: Active) -> Function | None:
    declarator = _function_declarator(node)
    if not declarator:
        return None
    written = text_of(declarator.child_by_field_name("declarator"))
    named = re.fullmatch(QUALIFIED_NAME, written.replace(" ", ""))
    listed = declarator.child_by_field_name("parameters")
    if not named or not listed:
        return None
    parameters = [child for child in listed.named_children if text_of(child) != "void"]
    types = tuple(map(_parameter_type, parameters))
    head = " ".join((node.text or b"")[: declarator.end_byte - node.start_byte].decode().split())
    lines = range(line_of(node), declarator.end_point[0] + 2)
    # `Table table(size);` reads as a function too.
    may_be_variable = bool(parameters) and all(
        re.fullmatch(r"[\w:]+", text_of(child)) and child.children[0].type not in _BUILT_IN
        for child in parameters
    )
    may_be_variable &= text_of(node.child_by_field_name("type")) != "void"
    may_be_variable &= node.child_by_field_name("body") is None
    specifiers = (node.text or b"")[: declarator.start_byte - node.start_byte].decode()
    is_local = re.search(r"\b(static|inline|constexpr|consteval)\b", specifiers)
    return Function(
        name=named[2],
        # A qualified name may lean on `using namespace`.
        scope=(*filter(None, context.scope), *(["?"] if named[1] else [])),
        parameters=types,
        signature=head.replace("( ", "("),
        place=f"{path}:{line_of(node)}",
        required=sum(child.type == "parameter_declaration" for child in parameters),
        is_internal="" in context.scope or bool(is_local),
        is_template=context.is_template or any(re.search(r"\bauto\b", each) for each in types),
        in_doubt=may_be_variable
        or declarator.has_error
        or not active.doubtful_lines.isdisjoint(lines),
    )


def _parameter_type(node: Node) -> str:
    name = declared_name(node.child_by_field_name("declarator"))
    text = (node.text or b"").decode()
    if name:
        text = text[: name.start_byte - node.start_byte] + text[name.end_byte - node.start_byte :]
    return " ".join(text.partition("=")[0].split())
