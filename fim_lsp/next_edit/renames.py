"""Detects renamed declarations, and finds their references by scope resolution."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tree_sitter import Node

from fim_lsp.document.edit_history import LineChange, find_diff_hunks
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.documentation_references import is_name_reference
from fim_lsp.syntax.lines import find_line_start
from fim_lsp.syntax.scopes import Binding, Occurrence, Role, resolve_bindings
from fim_lsp.syntax.tree import get_text

# `\w` lacks the combining marks that many scripts need.
_NAME_CHARACTER = r"(?:[\w$]|[^\x00-\x7f\s])"
_TOKEN = re.compile(rf"{_NAME_CHARACTER}+|\S")
_PROPERTY_MODIFIERS = ("accessibility_modifier", "readonly", "readonly_modifier", "visibility_modifier")
_EQUALS_SIGN = re.compile(r"\s*=")


class Reference(NamedTuple):
    row: int
    column: int
    length: int
    new_text: str
    is_documentation: bool = False


@dataclass(frozen=True)
class Rename:
    old_name: str
    new_name: str
    is_parameter: bool
    is_top_level: bool
    # Whether renaming the references would change the binding of some name.
    has_conflict: bool = False
    # The references that still have `old_name`.
    references: list[Reference] = field(default_factory=list)

    @cached_property
    def positions(self) -> set[tuple[int, int]]:
        return {(reference.row, reference.column) for reference in self.references}


def resolve_renames(change: LineChange, snapshot: DocumentSnapshot, row: int) -> list[Rename]:
    """The declarations that were renamed between `change.old_line` and line `row` of `snapshot`."""
    replacements = list(_find_replaced_names(change.old_line, snapshot.lines[row]))
    renames = []
    for old_name, new_name in dict.fromkeys((old, new) for old, new, _ in replacements):
        positions = {(row, column) for old, new, column in replacements if (old, new) == (old_name, new_name)}
        if rename := _resolve_rename(change, snapshot, old_name, new_name, positions):
            renames.append(rename)
    return renames


def _find_replaced_names(old_line: str, new_line: str) -> Iterator[tuple[str, str, int]]:
    """Yield each old name, its new name, and the new name's column in `new_line`."""
    matches = list(_TOKEN.finditer(new_line))
    old_tokens = _TOKEN.findall(old_line)
    new_tokens = [match[0] for match in matches]
    index_pairs: list[tuple[int, int]] = []
    if [_is_name(token) or token for token in old_tokens] == [_is_name(token) or token for token in new_tokens]:
        index_pairs = [(index, index) for index in range(len(old_tokens))]
    else:
        for removed, added in find_diff_hunks(old_tokens, new_tokens):
            if len(removed) == 1 and added and (len(added) == 1 or new_tokens[added[1]] in (":", "=")):
                index_pairs.append((removed[0], added[0]))
            elif not removed and removed.start and len(added) == 2 and new_tokens[added[0]] == ":":
                # `{ width }` became `{ width: size }`.
                index_pairs.append((removed.start - 1, added[1]))
    for old_index, new_index in index_pairs:
        if (
            old_tokens[old_index] != new_tokens[new_index]
            and _is_name(old_tokens[old_index])
            and _is_name(new_tokens[new_index])
        ):
            yield old_tokens[old_index], new_tokens[new_index], matches[new_index].start()


def _is_name(token: str) -> bool:
    return token.replace("$", "_").isidentifier()


def _resolve_rename(
    change: LineChange, snapshot: DocumentSnapshot, old_name: str, new_name: str, positions: set[tuple[int, int]]
) -> Rename | None:
    """None unless one of `positions` is the first declaration of a variable."""
    search_node = _find_search_node(snapshot, old_name, new_name, positions)
    renamed = snapshot.find_occurrences(new_name, search_node)
    edited = [occurrence for occurrence in renamed if snapshot.get_position(occurrence.start_byte) in positions]
    declaration = next((occurrence for occurrence in edited if occurrence.binding), None)
    if not declaration or declaration.role is Role.IMPORT or _is_member(declaration):
        return None
    remaining = _drop_misparsed_occurrences(snapshot, declaration, snapshot.find_occurrences(old_name, search_node))
    bindings_before = resolve_bindings([*remaining, *edited])
    binding = bindings_before[declaration]
    if binding is None:
        return None
    references = [occurrence for occurrence in remaining if bindings_before[occurrence] == binding]
    if any(occurrence.binding and occurrence.start_byte < declaration.start_byte for occurrence in references):
        # The edit changed the target of a later assignment, which may instead declare a new variable.
        return None
    is_parameter = declaration.role is Role.PARAMETER
    is_top_level = binding.scope.parent is None
    bindings_after = resolve_bindings([*renamed, *references])
    is_captured = any(
        bindings_after[occurrence] != binding or occurrence.role is Role.IMPORT for occurrence in references
    )
    captures_other = any(
        bindings_after[occurrence] == binding and _is_preexisting(occurrence, change, snapshot, edited)
        for occurrence in renamed
    )
    is_reordered = new_name in _TOKEN.findall(change.old_line) and any(
        occurrence.binding and occurrence.node.start_point.row == declaration.node.start_point.row
        for occurrence in references
    )
    if is_captured or is_reordered or captures_other or "_" in (old_name, new_name):
        return Rename(old_name, new_name, is_parameter, is_top_level, has_conflict=True)
    all_references = [_build_reference(snapshot, occurrence, old_name, new_name) for occurrence in references]
    mentions = _find_mentions(snapshot, old_name, binding, {*bindings_before.values()}, is_parameter)
    all_references += [Reference(*position, len(old_name), new_name, is_documentation=True) for position in mentions]
    if is_parameter:
        keywords = _find_keyword_arguments(snapshot, old_name, binding.scope.node)
        all_references += [
            Reference(*snapshot.get_position(node.start_byte), len(old_name), new_name) for node in keywords
        ]
    return Rename(old_name, new_name, is_parameter, is_top_level, references=all_references)


def _find_search_node(
    snapshot: DocumentSnapshot, old_name: str, new_name: str, positions: set[tuple[int, int]]
) -> Node | None:
    """Return the function that contains every reference of a local variable, or None to search the whole file.

    This keeps the cost independent of the size of the file.
    """
    functions = {snapshot.find_outermost_function(*position) for position in positions}
    function = functions.pop() if len(functions) == 1 else None
    if function is None:
        return None
    occurrences = [
        occurrence for name in (old_name, new_name) for occurrence in snapshot.find_occurrences(name, function)
    ]
    scopes = (occurrence.binding.scope.node for occurrence in occurrences if occurrence.binding)
    is_local = all(scope.start_byte >= function.start_byte and scope.end_byte <= function.end_byte for scope in scopes)
    is_redirected = any(occurrence.role in (Role.GLOBAL, Role.NONLOCAL) for occurrence in occurrences)
    return function if is_local and not is_redirected else None


def _drop_misparsed_occurrences(
    snapshot: DocumentSnapshot, declaration: Occurrence, occurrences: list[Occurrence]
) -> list[Occurrence]:
    """Return `occurrences` without those in an unclosed string or after the real end of the declaration's scope.

    After an unclosed bracket or quote, the parser includes string text and later functions in the current function.
    """
    scope = declaration.binding.scope if declaration.binding else declaration.scope
    if not scope.node.has_error:
        return occurrences
    unclosed_strings = [
        literal for literal in snapshot.literals if not literal.is_closed and not literal.syntax.is_comment
    ]
    unclosed_string_columns = {
        snapshot.get_row_at_offset(literal.start): literal.start - find_line_start(snapshot.text, literal.start)
        for literal in unclosed_strings
    }
    end_row = snapshot.find_dedent_row(scope.node.start_point.row) if scope.parent else len(snapshot.lines)

    def is_misparsed(occurrence: Occurrence) -> bool:
        row, column = snapshot.get_position(occurrence.start_byte)
        is_past_scope = row >= end_row and occurrence.start_byte < scope.node.end_byte
        return is_past_scope or column > unclosed_string_columns.get(row, column)

    return [occurrence for occurrence in occurrences if not is_misparsed(occurrence)]


def _is_member(declaration: Occurrence) -> bool:
    """Whether `declaration` is a member. Its uses through receivers need types, which scopes do not provide."""
    parent = declaration.node.parent
    is_parameter_property = (
        parent
        and parent.type in ("required_parameter", "optional_parameter", "property_promotion_parameter")
        and any(child.type in _PROPERTY_MODIFIERS for child in parent.children)
    )
    return bool(is_parameter_property or (declaration.binding and declaration.binding.scope.is_class))


def _is_preexisting(
    occurrence: Occurrence, change: LineChange, snapshot: DocumentSnapshot, edited: list[Occurrence]
) -> bool:
    """Whether `occurrence` had the new name before the rename, as opposed to a reference that is already renamed."""
    row, _ = snapshot.get_position(occurrence.start_byte)
    if row == edited[0].node.start_point.row:
        return occurrence not in edited and get_text(edited[0].node) in _TOKEN.findall(change.old_line)
    return snapshot.lines[row].strip() in change.lines_with_new_words


def _build_reference(snapshot: DocumentSnapshot, occurrence: Occurrence, old_name: str, new_name: str) -> Reference:
    node, start_byte = occurrence.node, occurrence.start_byte
    if node.type == "shorthand_field_identifier" and node.parent:
        # Rust's `ref mut name` becomes `name: ref mut new_name`.
        start_byte = node.parent.start_byte
        new_name = get_text(node.parent).removesuffix(old_name) + new_name
    length = occurrence.start_byte - start_byte + len(old_name)
    return Reference(*snapshot.get_position(start_byte), length, occurrence.template.format(old=old_name, new=new_name))


def _find_mentions(
    snapshot: DocumentSnapshot, name: str, binding: Binding, all_bindings: set[Binding | None], is_parameter: bool
) -> Iterator[tuple[int, int]]:
    """Yield the positions at which the documentation of the scope of `binding` refers to `name`."""
    node = binding.scope.node
    rows = set(snapshot.get_documented_rows(node))
    if is_parameter and get_text(node.child_by_field_name("name")) == "__init__" and binding.scope.parent:
        # Python documents a constructor's parameters in the class's docstring.
        body = binding.scope.parent.node.child_by_field_name("body")
        if body and (docstring := body.named_child(0)) and docstring.type == "expression_statement":
            rows.update(range(docstring.start_point.row, docstring.end_point.row + 1))
    for other in all_bindings:
        if other is None or other.scope == binding.scope or other.scope.parent is None:
            continue
        if node.start_byte <= other.scope.node.start_byte < node.end_byte:
            rows.difference_update(snapshot.get_documented_rows(other.scope.node))
    for row, column in _find_word(snapshot, name, sorted(rows)):
        is_prose = snapshot.get_text_kind(row, column) == "prose"
        if is_prose and is_name_reference(snapshot.lines[row], column, name, is_parameter=is_parameter):
            yield row, column


def _find_keyword_arguments(snapshot: DocumentSnapshot, name: str, function: Node) -> Iterator[Node]:
    """The keywords `name` in the calls of a Python function that scopes resolve."""
    function_name = function.child_by_field_name("name")
    if snapshot.language.name != "python" or function_name is None:
        return
    definition = _find_occurrence(snapshot, function_name)
    owner = definition.scope.node if definition and definition.scope.is_class else None
    if owner and get_text(function_name) == "__init__" and (class_name := owner.child_by_field_name("name")):
        definition, owner = _find_occurrence(snapshot, class_name), None
    if definition is None:
        return
    callee_name = get_text(definition.node)
    bindings = resolve_bindings(snapshot.find_occurrences(callee_name))
    callees = {occurrence.node for occurrence, binding in bindings.items() if binding == bindings[definition]}
    methods = (f"self.{callee_name}", f"cls.{callee_name}")
    for row, column in _find_word(snapshot, name, range(len(snapshot.lines))):
        is_before_equals_sign = _EQUALS_SIGN.match(snapshot.lines[row], column + len(name))
        nodes = snapshot.get_ancestors(row, column) if is_before_equals_sign else []
        if [node.type for node in nodes[1:4]] != ["keyword_argument", "argument_list", "call"]:
            continue
        callee = nodes[3].child_by_field_name("function")
        enclosing_class = next((node for node in nodes if node.type == "class_definition"), None)
        is_own_method = owner and enclosing_class == owner and get_text(callee) in methods
        if nodes[0] == nodes[1].child_by_field_name("name") and (callee in callees or is_own_method):
            yield nodes[0]


def _find_occurrence(snapshot: DocumentSnapshot, node: Node) -> Occurrence | None:
    return next(
        (occurrence for occurrence in snapshot.find_occurrences(get_text(node)) if occurrence.node == node), None
    )


def _find_word(snapshot: DocumentSnapshot, word: str, rows: list[int] | range) -> Iterator[tuple[int, int]]:
    pattern = re.compile(rf"(?<!{_NAME_CHARACTER}){re.escape(word)}(?!{_NAME_CHARACTER})")
    return ((row, match.start()) for row in rows for match in pattern.finditer(snapshot.lines[row]))
