"""Which parts of a function the compiler may drop, so that a call in them needs no definition."""

import re
from collections.abc import Collection

from tree_sitter import Node

from kernel_kiln.check.nodes import declared_name, descendants, field_text, text_of, words_of
from kernel_kiln.cxx.lexer import words_in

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


class DeadCode:
    """One function's body. It errs towards "may be dropped", which at worst hides an error."""

    def __init__(self, body: Node, parameters: set[str], exits: Collection[str]) -> None:
        self._body, self._exits = body, exits
        # The names whose values the compiler cannot know.
        self._variables = set(parameters)
        for node in descendants(body):
            if node.type == "init_declarator" and self.varies(node.child_by_field_name("value")):
                self._variables.add(text_of(declared_name(node)))
            elif node.type == "assignment_expression" and self.varies(node.children[-1]):
                self._variables.update(words_of(node)[:1])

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
            return words_of(self._body).count(text_of(declared_name(holder))) == 1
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
        return not self._variables.isdisjoint(words_of(node))

    def _may_be_constant(self, condition: Node | None) -> bool:
        for operand in re.split(r"&&|\|\||\band\b|\bor\b", text_of(condition)):
            # A flag that is a parameter becomes a constant where the function is inlined.
            is_flag = re.fullmatch(r"[( !]*[\w:]+[ )]*", operand)
            words = words_in(operand)
            if is_flag or "sizeof" in words or self._variables.isdisjoint(words):
                return True
        return False
