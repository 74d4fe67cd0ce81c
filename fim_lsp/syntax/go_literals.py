"""Resolves the types of Go's composite literals from the declarations in their file."""

from tree_sitter import Node

from fim_lsp.syntax.tree import get_text

_COLLECTION_TYPES = ("map_type", "slice_type", "array_type", "implicit_length_array_type")
# Bounds the resolution of cyclic type declarations.
_MAX_TYPE_DEPTH = 8


def has_expression_keys(literal_value: Node) -> bool:
    """Whether the keys in `literal_value` are expressions, as in a map, and not the fields of a struct."""
    literal_type = _find_literal_type(literal_value)
    return literal_type is not None and literal_type.type in _COLLECTION_TYPES


def _find_literal_type(literal_value: Node) -> Node | None:
    """The underlying type. A nested literal may omit its type, which the enclosing literal's type then gives."""
    parent = literal_value.parent
    if parent is None or parent.type != "literal_element":
        return _find_underlying_type(parent.child_by_field_name("type")) if parent else None
    element = parent.parent if parent.parent and parent.parent.type == "keyed_element" else parent
    outer_type = _find_literal_type(element.parent) if element.parent else None
    if outer_type is None:
        return None
    map_field = "key" if element.child_by_field_name("key") == parent else "value"
    field = map_field if outer_type.type == "map_type" else "element"
    return _find_underlying_type(outer_type.child_by_field_name(field))


def _find_underlying_type(node: Node | None) -> Node | None:
    for _ in range(_MAX_TYPE_DEPTH):
        if node is None or node.type not in ("generic_type", "type_identifier"):
            return node
        spec = node if node.type == "generic_type" else _find_type_spec(node)
        node = spec.child_by_field_name("type") if spec else None
    return None


def _find_type_spec(name: Node) -> Node | None:
    """The innermost declaration of the type `name`."""
    scope = name.parent
    while scope:
        specs = (spec for child in scope.children if child.type == "type_declaration" for spec in child.named_children)
        for spec in specs:
            if get_text(spec.child_by_field_name("name")) == get_text(name):
                return spec
        scope = scope.parent
    return None
