"""What tree-sitter finds in one C++ or CUDA file."""

import re
from bisect import bisect, bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from kernel_kiln.check.bodies import Registration, Use, read_body, use_of
from kernel_kiln.check.conditions import ActiveCode
from kernel_kiln.check.nodes import QUALIFIED_NAME, declared_name, field_text, line_of, text_of
from kernel_kiln.check.signatures import UNKNOWN_SCOPE, Function
from kernel_kiln.cxx.lexer import blank, blank_literals, words_in

_PARSER = Parser(Language(tree_sitter_cpp.language()))
_UNPARSABLE = re.compile(
    r"""(?x) \b__(global|device|host|restrict|shared)__\b | <<<[^;]*?>>>    # CUDA is not C++.
      | \b(REGISTER_EXTENSION|__launch_bounds__) \s* \([^()]*\)  # These trip the grammar."""
)
_EXPORTER = "TVM_FFI_DLL_EXPORT_TYPED_FUNC"
_EXPORT = re.compile(rf"(?m)^ *{_EXPORTER}\(\s*\w+\s*,\s*&?{QUALIFIED_NAME}\s*\);?")
# A declaration with one of these attributes needs no definition.
_NEEDS_NO_BODY = re.compile(r"(?x) \b_* ( weak(ref)?_* \s*[(),\]] | (alias|ifunc|asm)_* \s*\( )")
_BUILT_IN = ("primitive_type", "sized_type_specifier")
_CLASSES = ("class_specifier", "struct_specifier", "union_specifier")


class Spans(list[int]):
    """The sorted offsets at which some parts of a file start and end."""

    def covers(self, offset: int) -> bool:
        return bisect(self, offset) % 2 == 1


@dataclass
class ParsedFile:
    """The functions of one file, and which parts of its text the parser understood."""

    declarations: list[Function] = field(default_factory=list)
    definitions: list[Function] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    registrations: list[Registration] = field(default_factory=list)
    # The names of the variables outside classes and functions.
    variables: set[str] = field(default_factory=set)
    understood: Spans = field(default_factory=Spans)
    bodies: Spans = field(default_factory=Spans)
    classes: Spans = field(default_factory=Spans)


class _Context(NamedTuple):
    """Where a node is. In its scope, an unnamed namespace is ""."""

    scope: tuple[str, ...] = ()
    # How many braces are open.
    depth: int = 0
    is_template: bool = False


def parse(path: str, active: ActiveCode, exits: set[str], *, with_bodies: bool) -> ParsedFile:
    """`exits` are the project's functions and macros after which nothing runs."""
    code = _EXPORT.sub(blank, _UNPARSABLE.sub(blank, active.code))
    code = code.replace("__forceinline__", "inline".ljust(len("__forceinline__")))
    # One byte for each character, so that offsets agree with the text's.
    tree = _PARSER.parse(code.encode("ascii", errors="replace"))
    parsed, bare = ParsedFile(), blank_literals(code)
    opening = [found.start() for found in re.finditer(r"\{", bare)]
    closing = [found.start() for found in re.finditer(r"\}", bare)]
    for node, context in _outermost(tree.root_node):
        # After an error, the parser may close a namespace too soon, so count the braces too.
        depth = bisect_left(opening, node.start_byte) - bisect_left(closing, node.start_byte)
        if depth != context.depth or len(opening) != len(closing):
            context = context._replace(scope=(*context.scope, UNKNOWN_SCOPE))
        body = node.child_by_field_name("body")
        if node.type in _CLASSES:
            parsed.classes += body.byte_range if body and not node.has_error else ()
        elif node.type == "enum_specifier":
            entries = body.named_children if body else []
            parsed.variables.update(field_text(each, "name") for each in entries)
        elif body is None:
            _add_declaration(parsed, node, _function(node, context, path, active))
        elif function := _function(node, context, path, active):
            # A macro's block, such as TORCH_LIBRARY's, has no return type.
            is_macro = node.child_by_field_name("type") is None
            parsed.understood.extend([(body if is_macro else node).start_byte, node.end_byte])
            parsed.bodies.extend(body.byte_range)
            if not is_macro:
                parsed.definitions.append(function)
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
            parsed.uses.append(use_of(export, Function(_EXPORTER, place=f"{path}:{line}")))
    parsed.understood.sort()
    return parsed


def _add_declaration(parsed: ParsedFile, node: Node, function: Function | None) -> None:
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
        if has_macro or _NEEDS_NO_BODY.search(text_of(node)):
            parsed.definitions.append(function._replace(in_doubt=True))
        is_defaulted = node.type == "function_definition"
        (parsed.definitions if is_defaulted else parsed.declarations).append(function)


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
            names = words_in(field_text(node, "name"))
            is_inline = "inline" in (text_of(node.children[0]), *names)
            is_misread = any(child.is_error for child in node.children)
            scope += (UNKNOWN_SCOPE,) if is_inline or is_misread else tuple(names or [""])
        elif node.type == "linkage_specification":
            # Such a function may come from any library, whatever its namespace.
            scope += (UNKNOWN_SCOPE,)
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


def _function(node: Node, context: _Context, path: str, active: ActiveCode) -> Function | None:
    declarator = _function_declarator(node)
    if not declarator:
        return None
    named = re.fullmatch(QUALIFIED_NAME, field_text(declarator, "declarator").replace(" ", ""))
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
    may_be_variable &= field_text(node, "type") != "void"
    may_be_variable &= node.child_by_field_name("body") is None
    specifiers = (node.text or b"")[: declarator.start_byte - node.start_byte].decode()
    is_local = re.search(r"\b(static|inline|constexpr|consteval)\b", specifiers)
    is_unsure = declarator.has_error or not active.doubtful_lines.isdisjoint(lines)
    scope = tuple(name for name in context.scope if name)
    return Function(
        name=named["name"],
        # A qualified name may rely on `using namespace`.
        scope=(*scope, UNKNOWN_SCOPE) if named["qualifier"] else scope,
        parameters=types,
        signature=head.replace("( ", "("),
        place=f"{path}:{line_of(node)}",
        required=sum(child.type == "parameter_declaration" for child in parameters),
        is_internal="" in context.scope or bool(is_local),
        is_template=context.is_template or any(re.search(r"\bauto\b", each) for each in types),
        in_doubt=may_be_variable or is_unsure,
    )


def _parameter_type(node: Node) -> str:
    name = declared_name(node.child_by_field_name("declarator"))
    text = (node.text or b"").decode()
    if name:
        text = text[: name.start_byte - node.start_byte] + text[name.end_byte - node.start_byte :]
    return " ".join(text.partition("=")[0].split())
