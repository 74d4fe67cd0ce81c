"""Distinguishes a renamed member or shell variable from other symbols of that name, without type inference."""

import re
from typing import Literal

from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.token_rules import TokenRule
from fim_lsp.next_edit.trigger_edit import TriggerEdit
from fim_lsp.syntax.scopes import Role

_ACCESS = r"(?:\??\.|->)"
_SELF = r"\b(?:self|this|cls)"
_OWN_RECEIVER = re.compile(rf"{_SELF}{_ACCESS}$")
_FIELD_RECEIVER = re.compile(rf"{_SELF}(?:{_ACCESS}\w+)+{_ACCESS}$")
_LITERAL_RECEIVER = re.compile(r"""["'`]\.$""")
_DOTTED_RECEIVER = re.compile(r"(?<![\w.])(\w+)\.(?:\w+\.)*$")
_PHP_MEMBER_DECLARATIONS = ("method_declaration", "property_element", "property_promotion_parameter")
_CLASS_TYPES = ("class", "class_declaration", "class_definition", "impl_item")


def is_other_symbol(trigger: TriggerEdit, rule: TokenRule, snapshot: DocumentSnapshot, row: int, column: int) -> bool:
    """Whether the name at the position is unlikely to be the symbol that `rule` renames."""
    if snapshot.language.name == "bash" and _is_shell_variable(trigger.snapshot, trigger.row, rule.column):
        is_read_target = re.search(r"\b(?:read|unset)\s[^;|&<]*$", snapshot.lines[row][:column])
        return not is_read_target and not _is_shell_variable(snapshot, row, column)
    is_php = snapshot.language.name == "php" and trigger.text_kind == "code"
    if is_php and _get_php_namespace(trigger.snapshot, trigger.row, rule.column) != _get_php_namespace(
        snapshot, row, column
    ):
        return True
    class_rows = _find_class_rows(trigger.snapshot, trigger.row, rule.column)
    is_method = (
        trigger.snapshot.is_in_signature(trigger.row, rule.column)
        and trigger.snapshot.get_function_name(trigger.row, rule.column) == rule.new_tokens[0]
    )
    if not class_rows or not (is_method or _OWN_RECEIVER.search(trigger.change.new_line, 0, rule.column)):
        return False
    line_prefix = snapshot.lines[row][:column]
    if _LITERAL_RECEIVER.search(line_prefix):
        return True
    if snapshot is trigger.snapshot and row in class_rows and _FIELD_RECEIVER.search(line_prefix):
        # The class delegates to an object of another type.
        return True
    receiver = _DOTTED_RECEIVER.search(line_prefix)
    # An imported class may be the renamed member's own, so only a module's lower-case name counts.
    is_module_name = receiver and receiver[1].islower() and snapshot is trigger.snapshot
    return bool(receiver and is_module_name and _is_imported(snapshot, receiver[1]))


def _get_php_namespace(snapshot: DocumentSnapshot, row: int, column: int) -> Literal["member", "variable", "global"]:
    line_prefix = snapshot.lines[row][:column]
    parent_types = (node.type for node in snapshot.get_ancestors(row, column)[1:] if node.type != "variable_name")
    is_class_constant = re.search(r"\bconst\s+$", line_prefix) and _find_class_rows(snapshot, row, column)
    if (
        line_prefix.endswith(("->", "::", "::$"))
        or is_class_constant
        or next(parent_types, "") in _PHP_MEMBER_DECLARATIONS
    ):
        return "member"
    return "variable" if line_prefix.endswith("$") else "global"


def _is_shell_variable(snapshot: DocumentSnapshot, row: int, column: int) -> bool:
    return any(node.type == "variable_name" for node in snapshot.get_ancestors(row, column)[:1])


def _is_imported(snapshot: DocumentSnapshot, name: str) -> bool:
    return name not in ("self", "this") and any(
        occurrence.role is Role.IMPORT for occurrence in snapshot.find_occurrences(name)
    )


def _find_class_rows(snapshot: DocumentSnapshot, row: int, column: int) -> range | None:
    classes = (node for node in snapshot.get_ancestors(row, column) if node.type in _CLASS_TYPES)
    return next((range(node.start_point.row, node.end_point.row + 1) for node in classes), None)
