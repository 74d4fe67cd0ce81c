"""Proposes the remaining references of the user's recent renames. It uses scope resolution and no model."""

from collections import defaultdict
from collections.abc import Iterator

from fim_lsp.document.edit_history import EditHistory
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.edit_script import Revision
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from fim_lsp.next_edit.proposers.line_candidates import MAX_GROUPED_LINES
from fim_lsp.next_edit.renames import Reference, resolve_renames


def build_rename_chain(
    history: EditHistory, snapshots: list[DocumentSnapshot], *, with_documentation: bool = True
) -> list[EditSuggestion]:
    """Return non-overlapping suggestions for each document, from the row below its latest rename, wrapping around.

    Without `with_documentation`, references in comments and docstrings are omitted.
    """
    snapshots_by_id = {snapshot.document_id: snapshot for snapshot in snapshots}
    references: defaultdict[DocumentSnapshot, dict[tuple[int, int], Reference]] = defaultdict(dict)
    changed_rows: dict[DocumentSnapshot, int] = {}
    for change in history.get_recent_changes():
        snapshot = snapshots_by_id.get(change.document_id)
        row = snapshot.find_nearest_row(history.get_current_line(change), change.row) if snapshot else None
        if snapshot is None or row is None:
            continue
        for rename in resolve_renames(change, snapshot, row):
            changed_rows.setdefault(snapshot, row)
            for reference in rename.references:
                if with_documentation or not reference.is_documentation:
                    references[snapshot].setdefault((reference.row, reference.column), reference)
    suggestions: list[EditSuggestion] = []
    for snapshot, changed_row in changed_rows.items():
        new_lines = _apply_references(snapshot, list(references[snapshot].values()))
        unrejected_lines = {
            row: line
            for row, line in new_lines.items()
            if not history.is_rejected(snapshot.document_id, snapshot.lines[row], line)
        }
        suggestions += [
            EditSuggestion(snapshot, revision, 1.0) for revision in _group_adjacent_rows(unrejected_lines, changed_row)
        ]
    return suggestions


def _apply_references(snapshot: DocumentSnapshot, references: list[Reference]) -> dict[int, str]:
    """Return the new text of each row that has one of `references`."""
    parts: defaultdict[int, list[str]] = defaultdict(list)
    end_columns: dict[int, int] = {}
    for row, column, length, new_text, _ in sorted(references):
        parts[row] += [snapshot.lines[row][end_columns.get(row, 0) : column], new_text]
        end_columns[row] = column + length
    return {row: "".join(parts[row]) + snapshot.lines[row][column:] for row, column in end_columns.items()}


def _group_adjacent_rows(new_lines: dict[int, str], changed_row: int) -> Iterator[Revision]:
    group = Revision()
    for row in sorted(new_lines, key=lambda row: (row <= changed_row, row)):
        if group and (row - 1 not in group or len(group) == MAX_GROUPED_LINES):
            yield group
            group = Revision()
        group[row] = new_lines[row]
    if group:
        yield group
