"""Classifies an identifier by its position in the syntax tree."""

import re

from tree_sitter import Node

from fim_lsp.syntax.tree import get_text

_ACCESS_OPERATORS = {".", "?.", "&.", "->", "::", "optional_chain"}
# In these nodes, `->` starts a body and is not a member access.
_ARROW_BODY_TYPES = {"lambda_expression", "lambda_literal", "when_entry"}
_NON_VARIABLE_TYPE = re.compile(r"(field|property|type)_identifier|.*_(symbol|label)|(instance|class)_variable")
# In these nodes, a name before `=` or `:` is a label.
_LABEL_PARENT_TYPES = {
    "anonymous_object_creation_expression",
    "argument",
    "attribute_argument",
    "field",
    "keyed_element",
    "keyword_argument",
    "subpattern",
    "value_argument",
    "with_initializer",
}
# Swift wraps members and argument labels in these nodes.
_LABEL_WRAPPER_TYPES = {"navigation_suffix", "value_argument_label"}
_PARAMETER_LIST_TYPES = {"block_parameters", "lambda_parameters", "lambda_function_type", "method_parameters"}
_TARGET_LIST_TYPES = {"expression_list", "pattern_list", "left_assignment_list"}
_INTERPOLATION_TYPE = re.compile(
    r".*(interpolat|substitution|expansion).*|format_expression|jsx_expression|variable_name"
)
_LITERAL_TYPE = re.compile(
    r".*(string|regex|heredoc|nowdoc).*|(char|character|rune)(_literal)?|format_specifier|(jsx_)?text"
)


def is_in_literal(ancestors: list[Node], default: bool) -> bool:
    """Whether the first of `ancestors` is the text of a string or a regular expression, outside its interpolations.

    `default` is the result if no node type decides it, as in the body of a C macro.
    """
    for node in ancestors:
        # The keyword `string` is an unnamed node.
        if node.is_named and _LITERAL_TYPE.fullmatch(node.type):
            return node.type != "concatenated_string"
        if _INTERPOLATION_TYPE.fullmatch(node.type):
            return False
    return default


def is_label(name: Node) -> bool:
    """Whether `name` is a member, a field, a type or an argument's keyword, and so unrelated to any variable."""
    node = name.parent if name.parent and name.parent.type == "literal_element" else name
    parent = node.parent
    previous_sibling = node.prev_sibling
    next_sibling = node.next_sibling
    is_member_access = (
        previous_sibling
        and previous_sibling.type in _ACCESS_OPERATORS
        and not (parent and parent.type in _ARROW_BODY_TYPES)
    )
    if _NON_VARIABLE_TYPE.fullmatch(name.type) or is_member_access:
        return True
    if parent is None:
        return False
    if parent.type in _LABEL_WRAPPER_TYPES:
        return True
    is_method = "method" in parent.type and node in map(parent.child_by_field_name, ("method", "name"))
    return is_method or bool(parent.type in _LABEL_PARENT_TYPES and next_sibling and next_sibling.type in ("=", ":"))


def is_closure_parameter(name: str, ancestors: list[Node], after_row: int) -> bool:
    """Whether one of `ancestors` that starts below `after_row` has a parameter `name`. For Ruby and Swift."""
    inner_nodes = (node for node in ancestors if node.start_point.row > after_row)
    parameter_lists = (child for node in inner_nodes for child in node.children if child.type in _PARAMETER_LIST_TYPES)
    return any(name in re.findall(r"\w+", get_text(parameters)) for parameters in parameter_lists)


def is_shorthand(name: Node) -> bool:
    """Whether `name` is both a field and a variable, as in `{ width }`."""
    return any(node and node.type.startswith("shorthand_") for node in (name, name.parent))


def is_assigned(name: Node) -> bool:
    """Whether `name` is a target of an assignment, a declaration or a loop."""
    node = name.parent if name.parent and name.parent.type in _TARGET_LIST_TYPES else name
    parent = node.parent
    if parent is None or not re.search("assignment|declaration|^for_|range_clause", parent.type):
        return False
    return parent.child_by_field_name("left") == node
