"""The trigger edit: a recent line change that may have made other lines outdated, with its syntactic context."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix

from tree_sitter import Node

from fim_lsp.document.edit_history import EditHistory, LineChange
from fim_lsp.document.snapshot import DocumentSnapshot, TextKind
from fim_lsp.next_edit.dependence import ChangedDeclaration, find_changed_declaration, is_respelling
from fim_lsp.next_edit.renames import Rename, resolve_renames
from fim_lsp.next_edit.token_rules import TokenRule, derive_rules, is_word
from fim_lsp.privacy.redaction import redact_cross_file_secrets, redact_secrets
from fim_lsp.syntax.names import is_assigned

MAX_LINE_CHARACTERS = 240
# Redaction also reads this many preceding lines, because a secret may be recognizable only by a name there.
REDACTION_CONTEXT_LINES = 2
_DECLARATION_TYPE = re.compile(
    r"(?<!type_)parameter|variable_declarator|init_declarator|pointer_declarator|reference_declarator"
)


@dataclass(frozen=True, eq=False)
class TriggerEdit:
    """A line change, located at `row` of the current `snapshot` of its document."""

    change: LineChange
    snapshot: DocumentSnapshot
    row: int

    @classmethod
    def from_history(cls, history: EditHistory, snapshots: list[DocumentSnapshot]) -> list["TriggerEdit"]:
        """Return the latest changes, newest first, except those whose line no longer exists or is not promptable."""
        triggers = []
        for change in history.latest_changes:
            for snapshot in snapshots:
                if snapshot.document_id != change.document_id:
                    continue
                row = snapshot.find_nearest_row(change.new_line, change.row)
                if row is not None and are_lines_promptable(snapshot, row, change.old_line, change.new_line):
                    triggers.append(cls(change, snapshot, row))
        return triggers

    @property
    def rules(self) -> tuple[TokenRule, ...]:
        return derive_rules(self.change.old_line, self.change.new_line)

    @cached_property
    def column(self) -> int:
        return find_first_difference(self.change.old_line, self.change.new_line)

    @cached_property
    def text_kind(self) -> TextKind:
        return self.snapshot.get_text_kind(self.row, self.column)

    @cached_property
    def function_rows(self) -> range | None:
        return self.snapshot.get_function_rows(self.row, self.column)

    @cached_property
    def node_types(self) -> str:
        """The space-separated types of the enclosing nodes that start on `row` or belong to a parameter list."""
        nodes = self.snapshot.get_ancestors(self.row, self.column)
        return " ".join(node.type for node in nodes if node.start_point.row == self.row or "parameter" in node.type)

    @cached_property
    def renames_local(self) -> bool:
        """Whether the edit renames a parameter or a local variable at its declaration."""
        node = self._renamed_identifier
        parent = node.parent if node else None
        if node is None or parent is None:
            return False
        # In Ruby, an assignment in a method declares a local.
        if self.snapshot.language.name == "ruby" and is_assigned(node):
            return True
        # Swift's `let` and `var` contain a pattern.
        if node == parent.child_by_field_name("bound_identifier"):
            return True
        is_value = any(parent.child_by_field_name(name) == node for name in ("type", "value", "right"))
        return not is_value and bool(_DECLARATION_TYPE.search(parent.type))

    @cached_property
    def renames_variable(self) -> bool:
        """Whether `renames_local`, or the edit renames an assignment target, which may be declared elsewhere."""
        return self.renames_local or bool(self._renamed_identifier and is_assigned(self._renamed_identifier))

    @cached_property
    def _renamed_identifier(self) -> Node | None:
        """The edited identifier, if the edit is a single rename inside a function."""
        is_rename = self.function_rows and len(self.rules) == 1 and self.rules[0].is_rename
        nodes = self.snapshot.get_ancestors(self.row, self.column)[:1] if is_rename else []
        return next((node for node in nodes if node.type in ("identifier", "simple_identifier")), None)

    @cached_property
    def renames(self) -> dict[str, Rename]:
        """The renames that scope resolution finds, by old name."""
        return {rename.old_name: rename for rename in resolve_renames(self.change, self.snapshot, self.row)}

    @cached_property
    def is_resolved_rename(self) -> bool:
        """Whether every rule belongs to one of `renames`."""
        return all(map(self.get_rename, self.rules))

    @cached_property
    def changed_declarations(self) -> dict[TokenRule, ChangedDeclaration | None]:
        if is_respelling(self.change.old_line, self.change.new_line):
            return dict.fromkeys(self.rules)
        return {rule: find_changed_declaration(rule, self.snapshot, self.row) for rule in self.rules}

    def get_rename(self, rule: TokenRule) -> Rename | None:
        """Return the rename of the first word of `rule`, or None unless all its words belong to `renames`.

        A rule may span adjacent renames, as in `a, b`, or only a part of a name that has combining marks.
        """
        renames = [self._find_rename_of_word(token) for token in rule.old_tokens if is_word(token)]
        return renames[0] if renames and all(renames) else None

    def _find_rename_of_word(self, word: str) -> Rename | None:
        return next((rename for rename in self.renames.values() if word in re.findall(r"\w+", rename.old_name)), None)

    def can_propagate_to(self, snapshot: DocumentSnapshot) -> bool:
        """Return False if `snapshot` is another document and the edited line contains a secret."""
        return snapshot is self.snapshot or not self._has_cross_file_secret

    @cached_property
    def _has_cross_file_secret(self) -> bool:
        lines = self.change.old_line, self.change.new_line
        return not are_lines_promptable(self.snapshot, self.row, *lines, redact=redact_cross_file_secrets)

    def get_row_distance(self, snapshot: DocumentSnapshot, row: int) -> float:
        return abs(row - self.row) if snapshot is self.snapshot else math.inf

    def is_in_same_function(self, snapshot: DocumentSnapshot, row: int) -> bool:
        return snapshot is self.snapshot and row in (self.function_rows or ())


def are_lines_promptable(
    snapshot: DocumentSnapshot, row: int, *lines: str, redact: Callable[[str], str] = redact_secrets
) -> bool:
    """Return whether each of `lines`, placed at `row`, is within `MAX_LINE_CHARACTERS` and unchanged by `redact`."""
    preceding_lines = snapshot.lines[max(0, row - REDACTION_CONTEXT_LINES) : row]
    context = "\n".join(line[-MAX_LINE_CHARACTERS:] for line in preceding_lines)
    return all(
        len(line) <= MAX_LINE_CHARACTERS and redact(f"{context}\n{line}").endswith(f"\n{line}") for line in lines
    )


def find_first_difference(old_line: str, new_line: str) -> int:
    """Return the first column at which the lines differ, but not one inside the indentation of `new_line`."""
    return max(len(commonprefix([old_line, new_line])), len(new_line) - len(new_line.lstrip()))
