"""Finds the definitions in a file. The grammars use similar node type names, so one pattern applies to all of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from tree_sitter import Node

from fim_lsp.syntax.tree import get_text

MAX_SIGNATURE_LINES = 8
_DEFINITION_TYPE = re.compile(
    r"(singleton_)?(function|method|constructor|class|struct|enum|interface|trait|protocol|module|type|type_alias)"
    r"(_(definition|declaration|declarator|specifier|signature|item|spec|elem))?|variable_declarator|const_(spec|item)"
)
# No descendant of these nodes is visible from another file.
_OPAQUE_TYPE = re.compile(
    r"function|method|constructor|lambda|variable_declarator|call|comment|string|import|expression"
)
_is_definition_type = cache(_DEFINITION_TYPE.fullmatch)
_is_opaque_type = cache(_OPAQUE_TYPE.search)


@dataclass(frozen=True)
class Definition:
    name: str
    # The class or type that it is a member of. Empty at the top level.
    container_name: str
    # From the name to the end of the parameter list.
    signature_rows: range


def find_definitions(root: Node) -> Iterator[Definition]:
    """Yield the definitions below `root` in document order."""
    stack = [(root, "")]
    while stack:
        node, container_name = stack.pop()
        children = [] if _is_opaque_type(node.type) else node.named_children
        if name_node := _find_name_node(node):
            receiver_words = re.findall(r"\w+", get_text(node.child_by_field_name("receiver")))
            *qualifiers, name = re.split(r"::|[.:]", get_text(name_node))
            first_row = name_node.start_point.row
            last_row = (node.child_by_field_name("parameters") or name_node).end_point.row
            signature_rows = range(first_row, min(last_row + 1, first_row + MAX_SIGNATURE_LINES))
            # A receiver's type takes precedence over a qualifier, and a qualifier over the enclosing definition.
            yield Definition(name, [container_name, *qualifiers, *receiver_words][-1], signature_rows)
            container_name = name
        elif declarator := node.child_by_field_name("declarator"):
            # In C, the name is inside nested declarators.
            children = [declarator]
        stack += [(child, container_name) for child in reversed(children)]


def _find_name_node(node: Node) -> Node | None:
    """Return the name that `node` defines, or None if it is not a definition."""
    if not _is_definition_type(node.type):
        return None
    if node.type.endswith("specifier") and not node.child_by_field_name("body"):
        return None
    name = node.child_by_field_name("name") or node.child_by_field_name("declarator")
    return name if name and name.type.endswith(("identifier", "constant", "name", "index_expression")) else None
