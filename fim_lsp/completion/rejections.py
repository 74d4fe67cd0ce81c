"""Tracks text that the user recently dismissed or deleted, so that automatic requests do not suggest it again."""

import time
from collections import deque
from dataclasses import dataclass, field

from fim_lsp.completion.postprocess.overlap import is_inside_word
from fim_lsp.document.range_edit import RangeEdit
from fim_lsp.document.shown_completions import ShownCompletions

MAX_REJECTIONS = 16
REJECTION_TTL_SECONDS = 60
# A shorter deletion is a typo correction, not a rejection.
MIN_DELETED_CHARACTERS = 3


@dataclass(frozen=True)
class _Rejection:
    row: int
    # The line up to the start of the rejected text.
    line_prefix: str
    # The line up to the end of the rejected text.
    rejected_line: str
    timestamp: float = field(default_factory=lambda: time.monotonic(), compare=False)


class RejectionTracker:
    """The rejections in one document. Only the first line of a completion is compared."""

    def __init__(self) -> None:
        self._rejections: deque[_Rejection] = deque(maxlen=MAX_REJECTIONS)
        self._last_deletion: _Rejection | None = None
        self._shown = ShownCompletions(0, [])

    def record_shown(self, shown: ShownCompletions) -> None:
        self._shown = shown

    def record_dismissal(self, row: int, line_prefix: str) -> None:
        """Reject the shown completions from `row` on. The user may have typed through their earlier lines."""
        for remaining_text in self._shown.get_texts_from_row(row):
            if remaining_text.strip():
                rejected_line = _truncate_to_first_added_line(remaining_text, line_prefix)
                self._rejections.append(_Rejection(row, line_prefix, rejected_line))

    def record_edit(self, edit: RangeEdit) -> None:
        """Reject the text that `edit` deletes, unless it also inserts text."""
        row = edit.start_row
        line_prefix = edit.line_prefix
        deleted_text = "" if edit.inserted_text else edit.removed_text
        previous = self._last_deletion
        line = line_prefix + deleted_text
        # Consecutive deletions on one row are merged.
        if deleted_text and previous and previous.row == row:
            if line == previous.line_prefix:  # Backspace
                line = previous.rejected_line
            elif line_prefix == previous.line_prefix:  # Delete
                line = previous.rejected_line + deleted_text
        self._last_deletion = _Rejection(row, line_prefix, line) if deleted_text else None

        if len(line[len(line_prefix) :].strip()) >= MIN_DELETED_CHARACTERS:
            if previous and previous in self._rejections and line.startswith(previous.rejected_line):
                self._rejections.remove(previous)
            self._rejections.append(_Rejection(row, line_prefix, _truncate_to_first_added_line(line, line_prefix)))

    def is_rejected(self, row: int, line_prefix: str, completion_text: str) -> bool:
        """Whether `completion_text` repeats a whole rejected text, or the start of one at the same cursor position."""
        line = _truncate_to_first_added_line(completion_text, line_prefix)
        expiry_cutoff = time.monotonic() - REJECTION_TTL_SECONDS
        for rejection in self._rejections:
            if rejection.row != row or rejection.timestamp <= expiry_cutoff:
                continue
            if line_prefix.startswith(rejection.rejected_line):  # the user has typed the rejected text since
                continue
            if _starts_with_whole_words(line, rejection.rejected_line):
                return True
            if line_prefix == rejection.line_prefix and _starts_with_whole_words(rejection.rejected_line, line):
                return True
        return False


def _starts_with_whole_words(text: str, prefix: str) -> bool:
    return text.startswith(prefix) and not is_inside_word(text, len(prefix))


def _truncate_to_first_added_line(text: str, line_prefix: str) -> str:
    """Return `text` up to the end of the first line that adds non-whitespace to `line_prefix`."""
    new_text_start = len(text) - len(text.removeprefix(line_prefix).lstrip())
    return text[:new_text_start] + text[new_text_start:].partition("\n")[0].rstrip()
