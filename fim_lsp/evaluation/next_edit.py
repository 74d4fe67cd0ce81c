"""The find-and-replace baseline that next-edit suggestions are compared with."""

import re
from itertools import groupby
from os.path import commonprefix

from fim_lsp.datasets.next_edit_cases import NextEditCase
from fim_lsp.next_edit.edit_suggestion import EditSuggestion


def suggest_by_find_and_replace(case: NextEditCase, rows: range | None = None) -> list[EditSuggestion]:
    """Repeat the word-level replacement of `case.change` on every other matching line of `rows`.

    Adjacent lines form one suggestion. By default, the search starts below the change and wraps around the file.
    """
    search_text, replacement = _extract_replacement(case.change.old_line.strip(), case.change.new_line.strip())
    if not search_text.strip():
        return []
    pattern = _compile_whole_word_pattern(search_text)
    lines = case.snapshot.lines
    changed_row = case.change.row
    search_rows = rows or [*range(changed_row + 1, len(lines)), *range(changed_row)]
    matching_rows = (row for row in search_rows if row != changed_row and pattern.search(lines[row]))
    suggestions = []
    # Consecutive rows have the same difference between row and index.
    for _, group in groupby(enumerate(matching_rows), lambda indexed_row: indexed_row[1] - indexed_row[0]):
        suggestions.append(
            EditSuggestion(
                case.snapshot, {row: pattern.sub(lambda _: replacement, lines[row]) for _, row in group}, 1.0
            )
        )
    return suggestions


def _extract_replacement(old_line: str, new_line: str) -> tuple[str, str]:
    """Return the differing parts of `old_line` and `new_line`, extended to word boundaries."""
    prefix_length = len(re.sub(r"\w+$", "", commonprefix([old_line, new_line])))
    reversed_suffix = commonprefix([old_line[prefix_length:][::-1], new_line[prefix_length:][::-1]])
    suffix_length = len(re.sub(r"\w+$", "", reversed_suffix))
    if prefix_length + suffix_length == len(old_line):
        # An insertion removes no text, so the search text is the word before it.
        prefix_length = len(re.sub(r"\w*\W*$", "", old_line[:prefix_length]))
    search_text = old_line[prefix_length : len(old_line) - suffix_length]
    replacement = new_line[prefix_length : len(new_line) - suffix_length]
    return search_text, replacement


def _compile_whole_word_pattern(text: str) -> re.Pattern[str]:
    pattern = re.escape(text)
    if re.match(r"\w", text[0]):
        pattern = r"\b" + pattern
    if re.match(r"\w", text[-1]):
        pattern += r"\b"
    return re.compile(pattern)
