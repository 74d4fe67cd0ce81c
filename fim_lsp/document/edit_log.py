"""The edits of one document since its last checkpoint."""

from collections import deque

from fim_lsp.document.range_edit import merge_edited_rows


class EditLog:
    """Composes the edits into one replacement of a range of rows, so that its size does not depend on their number."""

    def __init__(self) -> None:
        # The edited rows in the current text, and the lines that they have replaced.
        self._rows: range | None = None
        self._old_lines: deque[str] = deque()

    def record_replacement(self, lines: list[str], rows: range, new_row_count: int) -> None:
        """Record that `rows` of `lines`, the current text, are about to be replaced by `new_row_count` rows."""
        earlier_rows = rows[:0] if self._rows is None else self._rows
        self._old_lines.extendleft(reversed(lines[rows.start : earlier_rows.start]))
        self._old_lines.extend(lines[earlier_rows.stop : rows.stop])
        new_rows = range(rows.start, rows.start + new_row_count)
        self._rows = merge_edited_rows(earlier_rows, new_rows, new_row_count - len(rows))

    def revert_edits(self, lines: list[str]) -> list[str]:
        """Return the lines at the checkpoint, given the current `lines`."""
        if self._rows is None:
            return lines
        return [*lines[: self._rows.start], *self._old_lines, *lines[self._rows.stop :]]
