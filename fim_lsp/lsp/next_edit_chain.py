"""Keeps the remaining next-edit suggestions of a chain valid after one of them is applied."""

from dataclasses import replace

from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.edit_suggestion import EditSuggestion


def find_applied_suggestion(suggestions: list[EditSuggestion], snapshot: DocumentSnapshot) -> EditSuggestion | None:
    """Return the suggestion whose result is the text of `snapshot`."""

    def is_applied(suggestion: EditSuggestion) -> bool:
        if suggestion.snapshot.document_id != snapshot.document_id:
            return False
        # `edited_text` is linear in the file size and a chain may have thousands of items, so compare the rows first.
        start_row = suggestion.rows.start
        new_lines = suggestion.new_lines
        has_new_lines = snapshot.lines[start_row : start_row + len(new_lines)] == new_lines
        return has_new_lines and suggestion.edited_text == snapshot.text

    return next(filter(is_applied, suggestions), None)


def rebase_suggestions(
    suggestions: list[EditSuggestion], applied: EditSuggestion, snapshot: DocumentSnapshot
) -> list[EditSuggestion]:
    """Return `suggestions` without `applied`, with their rows mapped to `snapshot`. No two may share a row."""
    added_row_count = len(applied.new_lines) - len(applied.rows)

    def rebase_suggestion(suggestion: EditSuggestion) -> EditSuggestion:
        if suggestion.snapshot.document_id != snapshot.document_id:
            return suggestion
        row_shift = added_row_count if suggestion.rows.start >= applied.rows.stop else 0
        revision = {row + row_shift: line for row, line in suggestion.revision.items()}
        return replace(suggestion, snapshot=snapshot, revision=revision)

    return [rebase_suggestion(suggestion) for suggestion in suggestions if suggestion is not applied]
