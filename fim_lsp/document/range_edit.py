"""One edit of a document, as recent edits, rejections and accept counting read it."""

from dataclasses import dataclass

from fim_lsp.document.positions import Position


@dataclass(frozen=True)
class RangeEdit:
    """An insertion, deletion or replacement that was applied to a document. Its strings are normalized."""

    inserted_text: str
    removed_text: str
    start_row: int
    # The text of `start_row` before the edit's range.
    line_prefix: str
    # The position after `inserted_text`.
    end: Position

    @property
    def is_auto_closed_pair(self) -> bool:
        """Whether it inserts an opening delimiter with the closing one that the editor added."""
        return self.inserted_text in ("()", "[]", "{}", '""', "''", "``")

    @property
    def is_inserted_text_typed(self) -> bool:
        """Whether one keystroke can produce `inserted_text`. Enter with its indentation is one keystroke."""
        return self.is_auto_closed_pair or len(self.inserted_text.strip()) <= 1

    @property
    def is_keystroke(self) -> bool:
        """Whether it is one character, Enter or a backspace, as opposed to a paste or a formatter's edit."""
        if self.is_auto_closed_pair:
            return True
        return self.is_inserted_text_typed and len(self.removed_text) <= max(1, len(self.inserted_text))

    @property
    def cursor(self) -> Position:
        """The cursor position after the edit."""
        return Position(self.end.line, self.end.character - 1) if self.is_auto_closed_pair else self.end

    @property
    def rows(self) -> range:
        """The edited rows, in the text after the edit."""
        return range(self.start_row, self.end.line + 1)

    @property
    def added_row_count(self) -> int:
        return self.inserted_text.count("\n") - self.removed_text.count("\n")


def merge_edited_rows(earlier_rows: range, edited_rows: range, added_row_count: int) -> range:
    """Return the rows that span `earlier_rows`, from before an edit, and `edited_rows`, from after it."""
    return range(min(earlier_rows.start, edited_rows.start), max(earlier_rows.stop + added_row_count, edited_rows.stop))
