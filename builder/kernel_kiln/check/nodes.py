"""Small questions about the nodes of a syntax tree."""

from collections.abc import Iterator

from tree_sitter import Node

from kernel_kiln.cxx.lexer import words_in

QUALIFIED_NAME = r"(?P<qualifier>(?:::)?(?:\w+::)*)(?P<name>\w+)"


def text_of(node: Node | None) -> str:
    return " ".join((node.text or b"").decode().split()) if node else ""


def field_text(node: Node, field: str) -> str:
    return text_of(node.child_by_field_name(field))


def words_of(node: Node | None) -> list[str]:
    return words_in(text_of(node))


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def descendants(root: Node) -> Iterator[Node]:
    """In the order of the source. Generated code nests too deeply for recursion."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.named_children)


def declared_name(declarator: Node | None) -> Node | None:
    """The identifier inside a declarator such as `*const name[2] = {}`."""
    node = declarator
    while node and node.type != "identifier" and node.named_children:
        node = node.child_by_field_name("declarator") or node.named_children[-1]
    return node if node and node.type == "identifier" else None
