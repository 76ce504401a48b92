"""What the body of a function calls and registers, and which of that the compiler may drop."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tree_sitter import Node

from kernel_kiln.check import nodes
from kernel_kiln.check.nodes import QUALIFIED_NAME, declared_name, field_text, line_of, text_of
from kernel_kiln.check.signatures import Function, split_list
from kernel_kiln.cxx.lexer import words_in

_POINTER = re.compile(rf"(?x) ( (TORCH_BOX|TORCH_FN)\( )? &? {QUALIFIED_NAME} \)?")
_CAST = re.compile(
    rf"""(?sx) static_cast< .*? \(\s*\*\s*\) \s* \((?P<parameters>.*)\) \s*>   # void (*)(int)
         \s* \( \s* &? \s* {QUALIFIED_NAME} \s* \)"""
)
_BINDING_BLOCKS = ("PYBIND11_MODULE", "BIND_OPS", "BIND_PREFIXED_OPS")
_STRING = r'"((?:\\.|[^"\\])*)"'
_BRANCH = re.compile(rb"\b(if|switch|while|for)\b|\?|&&|\|\|")
_DECLARATIONS = {"declaration", "for_range_loop"}
_DECLARATIONS |= {"parameter_declaration", "optional_parameter_declaration"}
_UNEVALUATED = {"decltype", "sizeof_expression", "requires_expression", "static_assert_declaration"}
_BRANCHES = {"if_statement", "conditional_expression", "while_statement", "for_statement"}
_BRANCHES |= {"switch_statement"}
_BLOCKS = {"compound_statement", "expression_statement", "else_clause", "do_statement"}
_JUMPS = {"return", "throw", "goto", "break", "continue"}
_NEVER_RETURNS = re.compile(
    r"(std::)?(abort|exit|terminate)|AT_ERROR|\w*THROW\w*|\w*(?i:unreachable)"
)
_ASSERTS = re.compile(r"\w*TORCH_(CHECK(_NOT_IMPLEMENTED)?|INTERNAL_ASSERT)")
_CALLS_LAMBDA = re.compile(r"[A-Z_0-9]+$|(at|c10|std|torch)::|.*\.(def|impl)$")
# Builds define NDEBUG, which removes the assertions.
_DROPS_ARGUMENTS = re.compile(r"assert|noexcept|typeid|__builtin_\w+|\w*(DEBUG|DCHECK|DLOG)\w*")


class Use(NamedTuple):
    """A call of a function, or a pointer to it in a registration."""

    name: str
    # It starts with "" after a leading `::`.
    qualifier: tuple[str, ...]
    caller: Function
    # The calls around it. Any may be a macro that drops its arguments.
    enclosing_calls: tuple[str, ...] = ()
    # How many arguments a call has, and the parameters that a cast names.
    arguments: int | None = None
    cast: tuple[str, ...] | None = None
    # Where a call is inlined, a constant argument may settle the branches of what it calls.
    follows_branch: bool = False
    has_constants: bool = False


class Registration(NamedTuple):
    """A `def` or an `impl`. The op is None if it is not written out."""

    op: str | None
    # The op's namespace as it is written, or None in a function that is given the library.
    library: str | None
    schema: str | None
    implements: bool
    key: str
    function: Use | None
    by_address: bool
    # Whether an adapter stands between the op and the function, and may change its parameters.
    is_wrapped: bool
    place: str = ""
    in_doubt: bool = False


def read_body(
    body: Node, owner: Function, doubtful_lines: set[int], exits: Collection[str]
) -> Iterator[Use | Registration]:
    """Each registration, and each use that is compiled whenever `owner` is."""
    parameters = set(words_in(owner.signature.partition("(")[2]))
    own_names = parameters | _local_names(body)
    dead_code = _DeadCode(body, parameters.difference(words_in(*owner.parameters)), exits)
    branch = _BRANCH.search(body.text or b"")
    first_branch = body.start_byte + branch.start() if branch else body.end_byte
    pending: list[tuple[Node, bool, tuple[str, ...]]] = [(body, owner.is_template, ())]
    while pending:
        node, in_doubt, calls = pending.pop()
        callee, listed = map(node.child_by_field_name, ("function", "arguments"))
        in_doubt = in_doubt or dead_code.may_drop(node)
        inner = (*calls, text_of(callee)) if callee and callee.type == "identifier" else calls
        children, has_ended = [], False
        for child in node.named_children:
            children.append((child, in_doubt or has_ended, inner))
            if node.type == "compound_statement" and not has_ended:
                has_ended = dead_code.may_end_block(child)
        pending += reversed(children)
        if node.type != "call_expression" or not callee or not listed:
            continue
        arguments = listed.named_children
        lines = range(line_of(node), node.end_point[0] + 2)
        in_doubt |= listed.has_error or not doubtful_lines.isdisjoint(lines)
        method = field_text(callee, "field")
        use = None
        if method in ("def", "impl") and arguments:
            found = _registration(method == "def", arguments, owner, calls)
            if found.function and found.function.name not in own_names:
                use = found.function
            place = f"{owner.path}:{line_of(node)}"
            yield found._replace(function=use, place=place, in_doubt=in_doubt or bool(calls))
        elif named := re.fullmatch(QUALIFIED_NAME, text_of(callee)):
            use = use_of(named, owner, calls)._replace(
                arguments=len(arguments),
                follows_branch=node.start_byte > first_branch,
                has_constants=not all(dead_code.varies(a) or "string" in a.type for a in arguments),
            )
        if use and not in_doubt and use.name not in own_names:
            yield use


def use_of(named: re.Match[str], caller: Function, calls: tuple[str, ...] = ()) -> Use:
    """`named` holds the groups of QUALIFIED_NAME."""
    return Use(named["name"], tuple(named["qualifier"].split("::")[:-1]), caller, calls)


def _local_names(body: Node) -> set[str]:
    """Those that hide a function of the same name."""
    names: set[str] = set()
    for node in nodes.descendants(body):
        if node.type in _DECLARATIONS:
            for declarator in node.children_by_field_name("declarator"):
                names.add(text_of(declared_name(declarator)))
        elif node.type == "structured_binding_declarator":
            names.update(nodes.words_of(node))
        elif node.type == "lambda_capture_initializer":
            names.add(field_text(node, "left"))
        elif node.type in ("alias_declaration", "struct_specifier", "class_specifier"):
            names.add(field_text(node, "name"))
    return names


def _registration(
    is_def: bool, arguments: list[Node], owner: Function, calls: tuple[str, ...]
) -> Registration:
    # pybind11 takes the function second, and then its doc and its arguments' names.
    is_bound = owner.name in _BINDING_BLOCKS or re.search(r"module_?\b|::Module\b", owner.signature)
    arguments = arguments[:2] if is_bound else arguments
    first, *rest = map(text_of, arguments)
    # Tags come in braces, or by name. A lambda may mention one.
    rest = [text for text in rest if not re.match(r"\{|[^[]*\bTag::", text)]
    is_literal = re.fullmatch(rf"({_STRING}\s*)+", first)
    written = "".join(re.findall(_STRING, first)) if is_literal else ""
    library, _, op = written.partition("(")[0].strip().rpartition("::")
    block = owner.parameters if "LIBRARY" in owner.name else ()
    block_key = block[1] if "LIBRARY_IMPL" in owner.name and len(block) == 3 else ""
    use, is_wrapped = None, False
    if rest and (pointer := _POINTER.fullmatch(rest[-1].replace(" ", ""))):
        use = use_of(pointer, owner, calls)
    elif rest and (cast := _CAST.search(rest[-1])):
        use = use_of(cast, owner, calls)._replace(cast=tuple(split_list(cast["parameters"])))
        is_wrapped = rest[-1][: cast.start()].strip() not in ("", "TORCH_FN(", "TORCH_BOX(")
    return Registration(
        op=op or None,
        library=block[0] if block else library or None,
        schema=written if is_def and "(" in written else None,
        implements=bool(rest),
        key=rest[0] if len(rest) == 2 else block_key,
        function=use,
        by_address="&" in text_of(arguments[-1]),
        is_wrapped=is_wrapped,
    )


class _DeadCode:
    """The parts of a body that the compiler may drop, so that a call there needs no definition.

    It errs towards "may be dropped", which at worst hides an error.
    """

    def __init__(self, body: Node, parameters: set[str], exits: Collection[str]) -> None:
        self._body, self._exits = body, exits
        # The names whose values the compiler cannot know.
        self._variables = set(parameters)
        for node in nodes.descendants(body):
            if node.type == "init_declarator" and self.varies(node.child_by_field_name("value")):
                self._variables.add(text_of(declared_name(node)))
            elif node.type == "assignment_expression" and self.varies(node.children[-1]):
                self._variables.update(nodes.words_of(node)[:1])

    def may_drop(self, node: Node) -> bool:
        """Whether what is inside may leave no call in the object."""
        if node.type in _BRANCHES:
            is_constexpr = any(child.type == "constexpr" for child in node.children)
            return is_constexpr or self._may_be_constant(node.child_by_field_name("condition"))
        if node.type == "binary_expression":
            is_lazy = field_text(node, "operator") in ("&&", "||", "and", "or")
            return is_lazy and self._may_be_constant(node.child_by_field_name("left"))
        if node.type == "call_expression":
            return bool(_DROPS_ARGUMENTS.fullmatch(field_text(node, "function")))
        if node.type == "lambda_expression" and node.parent:
            return self._may_be_unused(node.parent)
        # The methods of a local class are inline.
        return node.type in _UNEVALUATED or node.type == "field_declaration_list"

    def may_end_block(self, statement: Node) -> bool:
        """Whether the compiler may know that the statements after this one never run."""
        pending = [statement]
        while pending:
            node = pending.pop()
            if node.type.removesuffix("_statement") in _JUMPS or self._may_not_return(node):
                return True
            if node.type in _BLOCKS or (node.type == "if_statement" and self.may_drop(node)):
                pending += node.named_children
        return False

    def _may_be_unused(self, holder: Node) -> bool:
        """Whether the lambda in `holder` may never be called."""
        if holder.type == "init_declarator":
            return nodes.words_of(self._body).count(text_of(declared_name(holder))) == 1
        if holder.type == "argument_list" and holder.parent:
            return not _CALLS_LAMBDA.match(field_text(holder.parent, "function"))
        return holder.type != "call_expression"

    def _may_not_return(self, node: Node) -> bool:
        if node.type != "call_expression":
            return node.type == "identifier" and text_of(node) in self._exits
        callee = field_text(node, "function")
        listed = node.child_by_field_name("arguments")
        if _ASSERTS.fullmatch(callee) and listed and listed.named_children:
            return not self.varies(listed.named_children[0])
        return callee.rpartition("::")[2] in self._exits or bool(_NEVER_RETURNS.fullmatch(callee))

    def varies(self, node: Node | None) -> bool:
        return not self._variables.isdisjoint(nodes.words_of(node))

    def _may_be_constant(self, condition: Node | None) -> bool:
        for operand in re.split(r"&&|\|\||\band\b|\bor\b", text_of(condition)):
            # A flag that is a parameter becomes a constant where the function is inlined.
            is_flag = re.fullmatch(r"[( !]*[\w:]+[ )]*", operand)
            words = words_in(operand)
            if is_flag or "sizeof" in words or self._variables.isdisjoint(words):
                return True
        return False
