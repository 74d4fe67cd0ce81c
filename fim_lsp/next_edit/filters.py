"""Syntactic filters that reject edits to literal text, to other symbols and to independent code."""

import re
from itertools import accumulate

from fim_lsp.document.edit_history import find_diff_hunks
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.documentation_references import QUOTED_VALUE, is_name_reference
from fim_lsp.next_edit.members import is_other_symbol
from fim_lsp.next_edit.renames import Rename
from fim_lsp.next_edit.token_rules import RuleMatch, TokenRule
from fim_lsp.next_edit.trigger_edit import MAX_LINE_CHARACTERS, TriggerEdit
from fim_lsp.privacy.redaction import REDACTION_PLACEHOLDER
from fim_lsp.syntax.literals import QUOTE_CHARACTERS, find_unmatched_brackets
from fim_lsp.syntax.names import is_closure_parameter, is_label, is_shorthand
from fim_lsp.syntax.tree import get_text

# The maximum number of lines between the start of a call and its keyword argument.
MAX_CALL_LINES = 6


def filter_match(
    trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int, is_selected: bool, match: RuleMatch, column: int
) -> RuleMatch | None:
    """Return the match to apply at `column`, or None if it is literal text, another symbol or independent code.

    `is_selected` means that the user requested an update of `row`, which relaxes the scope and dependence checks.
    """
    rule = match.rule
    if _corrupts_literal(trigger, snapshot, row, match, column):
        return None
    declaration = trigger.changed_declarations[rule]
    if declaration and not trigger.get_rename(rule):
        return match if is_selected or declaration.has_dependent_at(snapshot, row, column) else None
    if not rule.is_rename:
        return None if trigger.get_rename(rule) else match
    if snapshot.get_text_kind(row, column) == "prose":
        return match if _is_outdated_mention(trigger, snapshot, row, is_selected, match, column) else None
    if snapshot.has_parse_failed or trigger.snapshot.has_parse_failed:
        # Without a tree, this name cannot be distinguished from another variable or a member.
        return None
    if rename := trigger.get_rename(rule):
        return _filter_unresolved_reference(trigger, rename, snapshot, row, match, column)
    if trigger.renames_variable:
        return _filter_variable_use(trigger, snapshot, row, is_selected, match, column)
    if is_other_symbol(trigger, rule, snapshot, row, column):
        return None
    # A variable that is declared here is not the member, type or imported name that was renamed.
    name = re.findall(r"^\w*", snapshot.lines[row][column:])[0]
    is_other_variable = snapshot.get_binding(name, row, column) and _renames_other_symbol(trigger, rule)
    return None if is_other_variable else match


def _corrupts_literal(
    trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int, match: RuleMatch, column: int
) -> bool:
    """Whether `match` must not change this literal text.

    Only an edit inside a string propagates to strings, and never to an escape or a format specifier.
    """
    line = snapshot.lines[row]
    if not snapshot.is_literal_text(row, column):
        return False
    if not trigger.snapshot.is_literal_text(trigger.row, match.rule.column):
        # Code may be inserted before a string, and a whole string may be removed with the code around it.
        is_quote = line[column : column + 1] in QUOTE_CHARACTERS
        return not is_quote or snapshot.is_literal_text(row, max(0, column - 1))
    is_escape = re.search(r"(?:\\|%[-+#\d.]*)$", line[:column]) is not None
    return match.is_derived or (is_escape and not match.left_context_count)


def _is_outdated_mention(
    trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int, is_selected: bool, match: RuleMatch, column: int
) -> bool:
    """Whether `match`, which is in documentation, refers to the renamed symbol."""
    line = snapshot.lines[row]
    rename = trigger.get_rename(match.rule)
    if trigger.text_kind != "code":
        return True
    if not rename and not trigger.renames_variable:
        return not _is_in_quoted_value(line, column)
    if match.is_derived or (rename and rename.has_conflict):
        return False
    if is_selected:
        return not _is_in_quoted_value(line, column)
    is_local = not rename.is_top_level if rename else trigger.renames_local
    if is_local and _is_keyword_argument(trigger, snapshot, row, column, match.rule.old_tokens[0]):
        return True
    if rename:
        # The rename chain already covers the mentions in the document of a resolved rename.
        is_in_scope = not is_local and snapshot is not trigger.snapshot
    else:
        is_in_scope = not is_local or trigger.is_in_same_function(snapshot, row)
    return is_in_scope and is_name_reference(line, column, match.rule.old_tokens[0], is_parameter=is_local)


def _is_in_quoted_value(line: str, column: int) -> bool:
    return any(value.start() < column < value.end() for value in QUOTED_VALUE.finditer(line))


def _filter_unresolved_reference(
    trigger: TriggerEdit, rename: Rename, snapshot: DocumentSnapshot, row: int, match: RuleMatch, column: int
) -> RuleMatch | None:
    """Keep only what scope resolution cannot find: keyword arguments of calls on a receiver, and other files' uses."""
    # A rule's token lacks the `$` of a PHP variable.
    word = rename.old_name.lstrip("$")
    start = column - (len(rename.old_name) - len(word))
    is_resolved = snapshot is trigger.snapshot and (row, start) in rename.positions
    if rename.has_conflict or match.is_derived or is_resolved:
        return None
    if rename.is_parameter:
        is_keyword = _is_keyword_argument(trigger, snapshot, row, column, word)
        return match if is_keyword and not snapshot.get_binding(rename.old_name, row, start) else None
    if not rename.is_top_level or snapshot is trigger.snapshot or snapshot.lines[row][start:column].strip("$"):
        return None
    if snapshot.get_binding(rename.old_name, row, start):
        return None
    return _expand_shorthand(snapshot, row, match, column)


def _filter_variable_use(
    trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int, is_selected: bool, match: RuleMatch, column: int
) -> RuleMatch | None:
    """Filter a match for a variable that scopes do not resolve. Reject members, keys and other functions' variables."""
    old_name = match.rule.old_tokens[0]
    if (
        trigger.renames_local
        and not match.is_derived
        and _is_keyword_argument(trigger, snapshot, row, column, old_name)
    ):
        return match
    is_in_scope = is_selected or not trigger.renames_local or trigger.is_in_same_function(snapshot, row)
    node = next(iter(snapshot.get_ancestors(row, column)), None)
    if not is_in_scope or (node and is_label(node)) or (match.is_derived and trigger.renames_local):
        return None
    if snapshot is trigger.snapshot and is_closure_parameter(
        old_name, snapshot.get_ancestors(row, column), trigger.row
    ):
        return None
    binding = snapshot.get_binding(old_name, row, column)
    trigger_binding = trigger.snapshot.get_binding(match.rule.new_tokens[0], trigger.row, match.rule.column)
    if binding and trigger_binding and binding.scope != trigger_binding.scope:
        return None
    return _expand_shorthand(snapshot, row, match, column)


def _renames_other_symbol(trigger: TriggerEdit, rule: TokenRule) -> bool:
    """Whether `rule` renames a non-variable, such as a member, or a declaration, as opposed to a use of a variable."""
    nodes = trigger.snapshot.get_ancestors(trigger.row, rule.column)[:1]
    occurrences = trigger.snapshot.find_occurrences(rule.new_tokens[0])
    occurrence = next((occurrence for occurrence in occurrences if occurrence.node in nodes), None)
    return occurrence is None or occurrence.binding is not None


def _expand_shorthand(snapshot: DocumentSnapshot, row: int, match: RuleMatch, column: int) -> RuleMatch:
    """Keep the key of a shorthand property: `{ width }` becomes `{ width: size }`."""
    node = next(iter(snapshot.get_ancestors(row, column)), None)
    return match._replace(text=f"{get_text(node)}: {match.text}") if node and is_shorthand(node) else match


def _is_keyword_argument(trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int, column: int, name: str) -> bool:
    """Whether `name` at the position is a keyword argument in a call of the function that contains `trigger`."""
    if not re.match(r":|=(?!=)", snapshot.lines[row][column + len(name) :]):
        return False
    preceding_lines = snapshot.lines[max(0, row - MAX_CALL_LINES) : row]
    prefix = "".join(line[-MAX_LINE_CHARACTERS:] + "\n" for line in preceding_lines) + snapshot.lines[row][:column]
    function_name = trigger.snapshot.get_function_name(trigger.row, trigger.column)
    _, opening_offsets = find_unmatched_brackets(prefix, "()")
    if not function_name or not opening_offsets or not prefix.rstrip().endswith(("(", ",", "{")):
        return False
    # Inside the function itself, a method of the same name on another receiver is a delegate with its own parameters.
    receiver = r"(?:(?<![\w.])|\b(?:self|this|cls)\.)" if trigger.is_in_same_function(snapshot, row) else r"\b"
    return bool(re.search(rf"{receiver}{re.escape(function_name)}$", prefix[: opening_offsets[-1]]))


def is_rewrite_allowed(
    trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int, new_line: str, is_selected: bool
) -> bool:
    """Whether `new_line`, the model's rewrite of line `row`, satisfies the restrictions of `filter_match`."""
    old_line = snapshot.lines[row]
    # The prompt may hold redacted text, and the model may copy its placeholder.
    if new_line.count(REDACTION_PLACEHOLDER) > old_line.count(REDACTION_PLACEHOLDER):
        return False
    old_tokens = re.findall(r"\w+|\W", old_line)
    new_tokens = re.findall(r"\w+|\W", new_line)
    columns = list(accumulate(map(len, old_tokens), initial=0))
    renamed_names = {rule.old_tokens[0] for rule in trigger.rules if rule.is_rename} | set(trigger.renames)
    declarations = [declaration for declaration in trigger.changed_declarations.values() if declaration]
    for removed, _ in find_diff_hunks(old_tokens, new_tokens):
        start = columns[removed.start]
        # An insertion is in a literal if the characters on both sides are.
        is_in_literal = start > 0 and all(snapshot.is_literal_text(row, column) for column in (start - 1, start))
        if is_in_literal or any(snapshot.is_literal_text(row, columns[index]) for index in removed):
            return False
        # Only scope resolution and token rules may replace a renamed identifier.
        if not renamed_names.isdisjoint(old_tokens[removed.start : removed.stop]):
            return False
        if is_selected or not declarations:
            continue
        if not any(declaration.has_dependent_at(snapshot, row, start) for declaration in declarations):
            return False
    return True
