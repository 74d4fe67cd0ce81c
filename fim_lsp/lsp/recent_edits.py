"""Coalesces keystrokes into snippets of recently edited lines, for retrieval."""

from collections import deque

from fim_lsp.document.open_document import OpenDocument
from fim_lsp.document.range_edit import RangeEdit, merge_edited_rows
from fim_lsp.retrieval.project import MAX_EDIT_LINES
from fim_lsp.retrieval.snippet_packer import Snippet


class RecentEditTracker:
    def __init__(self) -> None:
        # The buffer and rows that the user is editing, and their snippet in `recent_edits`.
        self._buffer: OpenDocument | None = None
        self._rows = range(0)
        self._snippet: Snippet | None = None

    def record_edit(self, buffer: OpenDocument, edit: RangeEdit, recent_edits: deque[Snippet]) -> None:
        """Prepend the edited lines to `recent_edits`. An edit in or next to the previous snippet extends it."""
        rows = edit.rows
        if buffer is self._buffer and self._rows.start - 1 <= rows.start <= self._rows.stop:
            rows = merge_edited_rows(self._rows, rows, edit.added_row_count)
            if self._snippet and self._snippet in recent_edits:
                recent_edits.remove(self._snippet)
        self._buffer = buffer
        self._rows = rows[-MAX_EDIT_LINES:]
        text = buffer.document.get_lines(self._rows.start, len(self._rows)).rstrip("\n")
        self._snippet = Snippet(buffer.real_path, text + "\n")
        if text.strip():
            recent_edits.appendleft(self._snippet)
