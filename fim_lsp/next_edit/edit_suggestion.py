"""A next-edit suggestion, and its conversion to minimal text replacements."""

import re
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import NamedTuple

from fim_lsp.document.edit_history import find_diff_hunks
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.edit_script import Revision

_TOKEN = re.compile(r"\w+|\W")


class TextReplacement(NamedTuple):
    # Positions are (row, column), with the column in characters.
    start: tuple[int, int]
    end: tuple[int, int]
    text: str


@dataclass(frozen=True)
class EditSuggestion:
    snapshot: DocumentSnapshot
    # Its keys are rows of `snapshot`.
    revision: Revision
    probability: float

    @property
    def rows(self) -> range:
        """The rows from the first changed one to the last."""
        return range(min(self.revision), max(self.revision) + 1)

    @property
    def new_lines(self) -> list[str]:
        """The lines that replace `rows`."""
        texts = (self.revision.get(row, self.snapshot.lines[row]) for row in self.rows)
        return [line for text in texts if text is not None for line in text.split("\n")]

    @property
    def line_pairs(self) -> set[tuple[str, str]]:
        """For each changed row, the old line and the first line of its replacement."""
        return {(self.snapshot.lines[row], (text or "").partition("\n")[0]) for row, text in self.revision.items()}

    @property
    def edited_text(self) -> str:
        """The text of the whole document after the edit."""
        lines = self.snapshot.lines
        return "\n".join([*lines[: self.rows.start], *self.new_lines, *lines[self.rows.stop :]])

    def compute_replacements(self) -> list[TextReplacement]:
        """Return replacements for only the tokens that differ, so that the text between them keeps its bytes."""
        replacements = []
        # Consecutive rows have the same difference between row and index.
        for _, consecutive_rows in groupby(enumerate(sorted(self.revision)), lambda item: item[1] - item[0]):
            hunk = {row: self.revision[row] for _, row in consecutive_rows}
            preserves_line_count = all(text is not None and "\n" not in text for text in hunk.values())
            revisions = [{row: text} for row, text in hunk.items()] if preserves_line_count else [hunk]
            for revision in revisions:
                replacements += replace(self, revision=revision)._diff_tokens()
        return replacements

    def _diff_tokens(self) -> list[TextReplacement]:
        lines = self.snapshot.lines
        start_row, end_row = self.rows.start, self.rows.stop
        if not self.new_lines and end_row < len(lines):
            return [TextReplacement((start_row, 0), (end_row, 0), "")]
        if not self.new_lines and start_row > 0:
            # The last lines of the document are deleted with the line break before them.
            return [TextReplacement((start_row - 1, len(lines[start_row - 1])), (end_row - 1, len(lines[-1])), "")]
        old_text = "\n".join(lines[start_row:end_row])
        old_tokens = _TOKEN.findall(old_text)
        new_tokens = _TOKEN.findall("\n".join(self.new_lines))
        token_offsets = list(accumulate(map(len, old_tokens), initial=0))

        def get_position(token_index: int) -> tuple[int, int]:
            offset = token_offsets[token_index]
            row = start_row + old_text.count("\n", 0, offset)
            column = offset - old_text.rfind("\n", 0, offset) - 1
            return row, column

        return [
            TextReplacement(
                get_position(removed.start), get_position(removed.stop), "".join(new_tokens[added.start : added.stop])
            )
            for removed, added in find_diff_hunks(old_tokens, new_tokens)
        ]
