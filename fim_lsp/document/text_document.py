"""The text of an open document, and conversion between LSP positions and string indices.

pygls's document class is not used because it also splits lines at form feeds and U+2028.
"""

import io
import re
from bisect import bisect_right

from fim_lsp.common.text import normalize_text
from fim_lsp.document.edit_log import EditLog
from fim_lsp.document.positions import Position, PositionLike, Range, RangeLike
from fim_lsp.document.range_edit import RangeEdit

MAX_WORD_LENGTH = 200
# For each position encoding: the Python codec, and the bytes per code unit.
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
_TRAILING_WORD = re.compile(r"\w*$")


class TextDocument:
    def __init__(self, text: str, encoding: str) -> None:
        self._codec, self._code_unit_bytes = _CODECS[encoding]
        # Each line includes its line ending, except the last, which may be empty.
        self._lines = _split_lines(text)
        # Kept per line, so that a keystroke does not normalize the whole text again.
        self._normalized_lines = list(map(normalize_text, self._lines))
        self.normalized_length = sum(map(len, self._normalized_lines))
        self._cached_normalized_text: str | None = None
        self._edit_log = EditLog()

    @property
    def text(self) -> str:
        return "".join(self._lines)

    @property
    def normalized_text(self) -> str:
        if self._cached_normalized_text is None:
            self._cached_normalized_text = "".join(self._normalized_lines)
        return self._cached_normalized_text

    @property
    def line_ending(self) -> str:
        first_line = self._lines[0]
        return first_line.removeprefix(first_line.rstrip("\r\n")) or "\n"

    def is_longer_than(self, character_count: int) -> bool:
        return sum(map(len, self._lines)) > character_count

    def get_lines(self, first_row: int, row_count: int) -> str:
        """Return the normalized text of `row_count` rows from `first_row`."""
        return "".join(self._normalized_lines[first_row : first_row + row_count])

    def get_line_prefix(self, position: PositionLike) -> str:
        """Return the normalized text from the start of the line to `position`."""
        row, column = self._resolve_position(position)
        return normalize_text(self._lines[row][:column])

    def get_word_prefix(self, position: PositionLike) -> str:
        """Return the word that ends at `position`, not normalized."""
        row, column = self._resolve_position(position)
        return _TRAILING_WORD.findall(self._lines[row][max(0, column - MAX_WORD_LENGTH) : column])[0]

    def apply_edit(self, edit_range: RangeLike | None, text: str) -> RangeEdit | None:
        """Replace `edit_range` with `text`. If `edit_range` is None, replace the whole document and return None."""
        if edit_range is None:
            self._replace_lines(range(len(self._lines)), _split_lines(text))
            return None
        endpoints = sorted([self._resolve_position(edit_range.start), self._resolve_position(edit_range.end)])
        (start_row, start_column), (end_row, end_column) = endpoints
        line_prefix = self._lines[start_row][:start_column]
        line_suffix = self._lines[end_row][end_column:]
        old_text = "".join(self._lines[start_row : end_row + 1])
        removed_text = old_text[start_column : len(old_text) - len(line_suffix)]
        inserted_lines = _split_lines(line_prefix + text)
        end = Position(start_row + len(inserted_lines) - 1, self._count_code_units(inserted_lines[-1]))

        # The previous line is split again too: an LF that is inserted after its CR becomes part of its line ending.
        first_row = max(0, start_row - 1)
        new_lines = _split_lines("".join(self._lines[first_row:start_row]) + line_prefix + text + line_suffix)
        if end_row != len(self._lines) - 1:
            new_lines.pop()
        self._replace_lines(range(first_row, end_row + 1), new_lines)
        return RangeEdit(
            normalize_text(text), normalize_text(removed_text), start_row, normalize_text(line_prefix), end
        )

    def split_at(self, position: PositionLike) -> tuple[str, str]:
        """Return the normalized text before and after `position`."""
        row, column = self._resolve_position(position)
        line = self._lines[row]
        prefix = "".join([*self._normalized_lines[:row], normalize_text(line[:column])])
        suffix = "".join([normalize_text(line[column:]), *self._normalized_lines[row + 1 :]])
        return prefix, suffix

    def get_range_around(self, position: PositionLike, prefix_length: int, suffix_length: int) -> Range:
        """Return the one-line range from `prefix_length` characters before `position` to `suffix_length` after it."""
        row, column = self._resolve_position(position)
        start = self._count_code_units(self._lines[row][: column - prefix_length])
        end = self._count_code_units(self._lines[row][: column + suffix_length])
        return Range(Position(row, start), Position(row, end))

    def get_position(self, row: int, column: int) -> Position:
        """Return the LSP position of `row` and `column` of the normalized text."""
        line = self._lines[row]
        index = bisect_right(range(len(line) + 1), column, key=lambda length: len(normalize_text(line[:length]))) - 1
        return Position(row, self._count_code_units(line[:index]))

    def get_text_before_logged_edits(self) -> str:
        """Return the normalized text at the last `clear_edit_log`, or else the initial one."""
        return "".join(self._edit_log.revert_edits(self._normalized_lines))

    def clear_edit_log(self) -> None:
        self._edit_log = EditLog()

    def _replace_lines(self, rows: range, lines: list[str]) -> None:
        self._edit_log.record_replacement(self._normalized_lines, rows, len(lines))
        replaced = slice(rows.start, rows.stop)
        normalized_lines = list(map(normalize_text, lines))
        self.normalized_length += sum(map(len, normalized_lines)) - sum(map(len, self._normalized_lines[replaced]))
        self._lines[replaced] = lines
        self._normalized_lines[replaced] = normalized_lines
        self._cached_normalized_text = None

    def _resolve_position(self, position: PositionLike) -> tuple[int, int]:
        """Return the row and string index of `position`.

        It is clamped to the end of its line or of the text. Inside a character, it resolves to the character's start.
        """
        if position.line >= len(self._lines):
            return len(self._lines) - 1, len(self._lines[-1])
        line = self._lines[position.line].rstrip("\r\n")
        if line.isascii():
            return position.line, min(position.character, len(line))
        next_index = bisect_right(
            range(len(line) + 1), position.character, key=lambda length: self._count_code_units(line[:length])
        )
        return position.line, next_index - 1

    def _count_code_units(self, text: str) -> int:
        return len(text.encode(self._codec, "surrogatepass")) // self._code_unit_bytes


def _split_lines(text: str) -> list[str]:
    """Split at CR, LF and CRLF, and keep the line endings. The last item has no line ending and may be empty."""
    lines = io.StringIO(text, newline="").readlines()
    if not text or text.endswith(("\r", "\n")):
        lines.append("")
    return lines
