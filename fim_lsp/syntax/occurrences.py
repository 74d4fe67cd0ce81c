"""Finds where a name is a variable, with its scope and role. The tables are in `scope_rules`."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tree_sitter import Node

from fim_lsp.syntax import go_literals, rust_macros
from fim_lsp.syntax.names import is_label
from fim_lsp.syntax.scope_rules import ScopeRules, Visibility
from fim_lsp.syntax.scopes import Binding, Occurrence, Role, Scope
from fim_lsp.syntax.tree import get_text

_SHORTHAND_TYPES = {
    "shorthand_property_identifier",
    "shorthand_property_identifier_pattern",
    "shorthand_field_identifier",
}
_JSX_TAGS = {"jsx_opening_element", "jsx_closing_element", "jsx_self_closing_element"}
# These fields of a pattern are expressions or types.
_NON_PATTERN_FIELDS = {"type", "condition"}
_REDIRECT_ROLES = {
    "global_statement": Role.GLOBAL,
    "nonlocal_statement": Role.NONLOCAL,
    "global_declaration": Role.GLOBAL,
    "anonymous_function_use_clause": Role.NONLOCAL,
}


@dataclass(frozen=True, eq=False)
class _Path:
    """A node with its ancestors. `Node.parent` costs the depth of the tree, and does not give the field."""

    node: Node
    scope: Scope
    parent: "_Path | None" = None
    field: str | None = None

    @property
    def parent_type(self) -> str:
        return self.parent.node.type if self.parent else ""

    @property
    def selector(self) -> str:
        return f"{self.parent_type}.{self.field}"

    def matches(self, selectors: frozenset[str]) -> bool:
        return self.parent_type in selectors or self.selector in selectors

    def get_ancestor(self, level_count: int) -> "_Path":
        """The root, if it is fewer than `level_count` levels up."""
        return self.parent.get_ancestor(level_count - 1) if level_count and self.parent else self


def find_occurrences(root: Node, text: bytes, name: str, rules: ScopeRules, within: Node) -> list[Occurrence]:
    """The variables called `name` in the node `within`, in document order. `root` is the tree of `text`."""
    occurrences = []
    for path in _walk_to_name(root, text, name, rules, within):
        node = path.node
        if path.parent_type == "token_tree" and node.type in ("string_literal", "raw_string_literal"):
            offsets = rust_macros.find_format_captures(node, path.get_ancestor(1).node, name)
            occurrences += [Occurrence(node, offset, path.scope) for offset in offsets]
        elif rules.has_unparsed_interpolations and node.type == "string_content":
            pattern = re.compile(rb"(?<=\$)(?<!\\\$)%b(?![\w\x80-\xff])" % re.escape(name.encode()))
            matches = pattern.finditer(text, node.start_byte, node.end_byte)
            occurrences += [Occurrence(node, match.start(), path.scope) for match in matches]
        elif _is_variable(path, rules) and text[node.start_byte : node.end_byte] == name.encode():
            occurrences.append(replace(_classify_occurrence(path, rules), template=_get_template(path)))
    return sorted(occurrences, key=lambda occurrence: occurrence.start_byte)


def _walk_to_name(root: Node, text: bytes, name: str, rules: ScopeRules, within: Node) -> Iterator[_Path]:
    """Yield the paths of the nodes that contain an occurrence of `name` inside the node `within`."""
    pattern = re.compile(rb"(?:(?<!\w)|(?=\$))%b(?!\w)" % re.escape(name.encode()))
    offsets = [match.start() for match in pattern.finditer(text, within.start_byte, within.end_byte)]
    stack = [_Path(root, Scope(root))]
    while stack:
        path = stack.pop()
        yield path
        inner_scope = _open_scope(path, rules)
        cursor = path.node.walk()
        has_child = cursor.goto_first_child()
        while has_child and (node := cursor.node):
            index = bisect_left(offsets, node.start_byte)
            if index < len(offsets) and offsets[index] < node.end_byte:
                child = _Path(node, inner_scope, path, cursor.field_name)
                if inner_scope.parent and (child.matches(rules.outer) or _is_first_iterable(child)):
                    child = replace(child, scope=inner_scope.parent)
                stack.append(child)
            has_child = cursor.goto_next_sibling()


def _open_scope(path: _Path, rules: ScopeRules) -> Scope:
    """The scope of the node's children."""
    node = path.node
    if node.type in rules.functions:
        return Scope(node, path.scope, is_function=True)
    if node.type in rules.classes:
        return Scope(node, path.scope, is_class=True, is_visible_to_children=rules.has_implicit_receiver)
    is_function_body = path.field == "body" and path.parent_type in rules.functions and "block" in node.type
    # Lua's `until` condition sees the variables of the loop's body.
    if node.type not in rules.blocks or is_function_body or path.selector == "repeat_statement.body":
        return path.scope
    if node.type == "parameter_list" and not _is_prototype(path):
        return path.scope
    return Scope(node, path.scope)


def _is_prototype(parameter_list: _Path) -> bool:
    """In C, only the parameters of a definition are visible past their list."""
    owner = parameter_list.get_ancestor(1)
    while owner.parent and owner.node.type.endswith("declarator"):
        owner = owner.parent
    return owner.node.type not in ("function_definition", "lambda_expression", "catch_clause")


def _is_first_iterable(path: _Path) -> bool:
    """Python evaluates a comprehension's first iterable in the enclosing scope."""
    if path.selector != "for_in_clause.right":
        return False
    clauses = (child for child in path.get_ancestor(2).node.children if child.type == "for_in_clause")
    return next(clauses) == path.get_ancestor(1).node


def _is_variable(path: _Path, rules: ScopeRules) -> bool:
    node, parent = path.node, path.get_ancestor(1)
    if node.type == "type_identifier":
        # C++ parses the arguments of a local `Type name(first, second);` as parameter types.
        is_bare = path.parent_type == "parameter_declaration" and parent.node.child_count == 1
        return is_bare and path.get_ancestor(5).node.type == "compound_statement"
    if (node.type not in rules.variable_types and node.type not in _SHORTHAND_TYPES) or path.matches(rules.labels):
        return False
    if rules.has_unmarked_labels and is_label(node):
        return False
    is_first = node.start_byte == parent.node.start_byte
    match path.parent_type:
        case "dotted_name":
            is_module = parent.field == "module_name" or parent.parent_type in ("aliased_import", "relative_import")
            return is_first and not is_module
        case "keyword_pattern":
            return not is_first
        case "method_reference":
            return is_first
        case "call_expression" if node.next_sibling and node.next_sibling.type == "value_arguments":
            # Kotlin has a separate namespace for functions, and `size(size)` passes a variable to one.
            return all(get_text(argument) != get_text(node) for argument in node.next_sibling.named_children)
        case "token_tree":
            return not rust_macros.is_macro_label(node)
        case "import_specifier":
            return path.field == "alias" or not parent.node.child_by_field_name("alias")
        case "export_specifier":
            return not path.get_ancestor(3).node.child_by_field_name("source")
        case "literal_element" if parent.selector == "keyed_element.key":
            return go_literals.has_expression_keys(path.get_ancestor(3).node)
        case "assignment_expression" if path.field == "left":
            # In C#, `new T { name = value }` sets a member.
            return parent.parent_type != "initializer_expression"
        case tag if tag in _JSX_TAGS:
            return not get_text(node)[:1].islower()
    return True


def _classify_occurrence(path: _Path, rules: ScopeRules) -> Occurrence:
    node, scope = path.node, path.scope
    pattern = path
    while pattern.parent and pattern.matches(rules.patterns) and pattern.field not in _NON_PATTERN_FIELDS:
        pattern = pattern.parent
    visibility = _get_visibility(path, pattern, rules)
    if visibility is None:
        return Occurrence(node, node.start_byte, scope, _REDIRECT_ROLES.get(pattern.parent_type, Role.REFERENCE))
    declaration = pattern.get_ancestor(1).node
    while visibility is Visibility.FUNCTION and scope.parent and not scope.is_function:
        scope = scope.parent
    visible_from = 0
    if scope.parent and not scope.is_class and visibility is Visibility.FROM_NAME:
        visible_from = node.start_byte
    elif scope.parent and visibility is Visibility.AFTER_DECLARATION:
        visible_from = _get_declaration_end(pattern)
    role = Role.DECLARATION
    if "import" in declaration.type:
        role = Role.IMPORT
    elif "parameter" in pattern.selector:
        role = Role.PARAMETER
    binding = Binding(scope, visible_from if rules.redeclaration_shadows else 0)
    return Occurrence(node, node.start_byte, path.scope, role, binding, visible_from)


def _get_declaration_end(pattern: _Path) -> int:
    """The byte offset after the initializer of the declaration that `pattern` is in."""
    declaration = pattern.get_ancestor(1)
    if pattern.field == "alias":
        # Go's type switch.
        return (declaration.node.child_by_field_name("value") or declaration.node).end_byte
    # Kotlin's `variable_declaration` holds only the name and the type.
    owner = declaration.get_ancestor(2 if declaration.parent_type == "multi_variable_declaration" else 1).node
    if declaration.node.type == "variable_declaration" and owner.type in ("property_declaration", "for_statement"):
        header_end = next((child for child in owner.children if child.type == ")"), owner)
        return header_end.end_byte
    return declaration.node.end_byte


def _get_visibility(name: _Path, pattern: _Path, rules: ScopeRules) -> Visibility | None:
    """None if `pattern`, the outermost one around `name`, declares nothing."""
    declaration = pattern.get_ancestor(1)
    visibility = rules.declarations.get(pattern.selector) or rules.declarations.get(pattern.parent_type)
    match pattern.parent_type:
        case "variable_declarator" if visibility is Visibility.SCOPE:
            # JavaScript's `var`.
            return Visibility.FUNCTION if declaration.parent_type == "variable_declaration" else visibility
        case "foreach_statement" if pattern.field is None and pattern.node == declaration.node.named_child(0):
            # PHP's iterable.
            return None
        case "class_parameter" if pattern.node.next_sibling and pattern.node.next_sibling.type == ":":
            return Visibility.SCOPE
        case "for_in_statement" if visibility:
            keyword = get_text(declaration.node.child_by_field_name("kind"))
            return {"": None, "var": Visibility.FUNCTION}.get(keyword, visibility)
        case "range_clause" | "receive_statement" if get_text(pattern.node.next_sibling) != ":=":
            return None
        case "case_pattern" if name.parent_type == "dotted_name" and name.get_ancestor(1).node.child_count > 1:
            return None
        case "as_pattern" if declaration.parent_type == "case_pattern":
            return Visibility.SCOPE
        case "match_arm" | "let_condition" if get_text(name.node)[:1].isupper():
            # A constant or an enum variant.
            return None
        case "token_tree" if rust_macros.is_macro_closure_parameter(name.node):
            return Visibility.FROM_NAME
        case "declaration" if name.parent_type == "function_declarator" and not name.scope.parent:
            # A C prototype, whose definition is not a variable either.
            return None
    return visibility


def _get_template(path: _Path) -> str:
    parent = path.get_ancestor(1).node
    if path.parent_type == "export_specifier" and not parent.child_by_field_name("alias"):
        return "{new} as {old}"
    if path.parent_type == "anonymous_object_creation_expression" and get_text(path.node.prev_sibling) != "=":
        return "{old} = {new}"
    is_shorthand = path.node.type in _SHORTHAND_TYPES or path.parent_type == "shorthand_field_initializer"
    if is_shorthand or (path.parent_type == "token_tree" and rust_macros.is_macro_shorthand(path.node, parent)):
        return "{old}: {new}"
    return "{new}"
