"""Turns model output into an edit: converts indentation, removes suffix overlap and computes the replace range."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.postprocess.overlap import find_overlap_offset
from fim_lsp.completion.raw_completion import RawCompletion
from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.syntax.languages import PLAIN_TEXT
from fim_lsp.syntax.lines import TAB_WIDTH
from fim_lsp.syntax.literals import find_closing_delimiter, find_unmatched_brackets

_SPACE_INDENT_PATTERN = re.compile(r"(?m)^ {2,}")
_TAB_INDENT_PATTERN = re.compile(r"(?m)^\t+")
_CLOSING_DELIMITER_PATTERN = re.compile(r"\"{3}|'{3}|\S")


@dataclass(frozen=True)
class InlineCompletion:
    """An edit that replaces a range around the cursor, within the cursor's line."""

    # With LF line endings.
    text: str
    # The number of replaced characters before the cursor.
    replaced_prefix_length: int = 0
    # For each replaced character after the cursor, the offset of the corresponding character in `text`.
    replaced_suffix_offsets: tuple[int, ...] = ()

    @property
    def replaced_suffix_length(self) -> int:
        return len(self.replaced_suffix_offsets)

    def apply_to_text(self, text_before: str, text_after: str) -> tuple[str, str]:
        """Return the text before and after the cursor once the completion is accepted."""
        replace_start = len(text_before) - self.replaced_prefix_length
        return text_before[:replace_start] + self.text, text_after[self.replaced_suffix_length :]

    def truncate_to_first_line(self) -> "InlineCompletion":
        first_line = self.text.partition("\n")[0]
        offsets = tuple(offset for offset in self.replaced_suffix_offsets if offset < len(first_line))
        return InlineCompletion(first_line, self.replaced_prefix_length, offsets)


class _DelimiterMatch(NamedTuple):
    """An auto-closed delimiter that the output also contains."""

    # Its start in `RawCompletion.text`.
    output_offset: int
    # Its end in `PromptWindow.auto_closed_characters`.
    auto_closed_end: int


def convert_indentation(window: PromptWindow, text: str) -> str:
    """Indent `text` with tabs if `window` uses only tabs, or with spaces if it uses only spaces."""
    if window.line_prefix.strip() and "\n" not in text:
        return text
    window_text = window.prefix + window.suffix
    space_indents = _SPACE_INDENT_PATTERN.findall(window_text)
    tab_indents = _TAB_INDENT_PATTERN.findall(window_text)
    if tab_indents and not space_indents:
        uses_two_spaces = any(len(indent) % TAB_WIDTH == 2 for indent in _SPACE_INDENT_PATTERN.findall(text))
        indent_unit = " " * (2 if uses_two_spaces else TAB_WIDTH)
        return _SPACE_INDENT_PATTERN.sub(lambda match: match[0].replace(indent_unit, "\t"), text)
    # Plain text is excluded, since tabs are significant in a Makefile or a table.
    if space_indents and not tab_indents and window.language is not PLAIN_TEXT:
        common_width = math.gcd(*map(len, space_indents))
        indent_unit = " " * (common_width if common_width > 1 else TAB_WIDTH)
        return _TAB_INDENT_PATTERN.sub(lambda match: indent_unit * len(match[0]), text)
    return text


def postprocess_completion(window: PromptWindow, candidate: CompletionCandidate) -> InlineCompletion | None:
    """Return the edit that inserts `candidate` without duplicating the suffix, or None if it would add nothing."""
    raw = RawCompletion(window, candidate.text)
    if candidate.is_verbatim and not window.auto_closed_characters:
        new_text = candidate.text[raw.cursor_offset :]
        return InlineCompletion(new_text) if new_text.strip() else None

    end_offset = find_overlap_offset(raw, is_finished=True)
    raw = RawCompletion(window, raw.text[:end_offset])
    unclosed_offset = _find_unclosed_delimiter(raw)
    if unclosed_offset is not None:
        end_offset = unclosed_offset
        raw = RawCompletion(window, raw.text[:end_offset])

    # Trailing whitespace is kept only if text will follow it: the line suffix, or the next word that the user types.
    if window.line_suffix:
        keep_trailing_whitespace = not window.line_suffix[0].isspace()
    else:
        keep_trailing_whitespace = not candidate.is_complete and end_offset is None
    full_text = raw.text
    if not keep_trailing_whitespace:
        full_text = full_text[: max(raw.cursor_offset, len(full_text.rstrip()))]

    if full_text.startswith(window.line_prefix):
        start_offset = raw.cursor_offset
        replaced_prefix_length = 0
    else:  # the model changed the indentation
        start_offset = 0
        replaced_prefix_length = len(window.line_prefix)
    text = full_text[start_offset:]

    matches = _match_auto_closed_delimiters(raw)
    replaced_suffix = _get_replaced_suffix(window, matches)
    # VS Code hides a completion unless the replaced text is a subsequence of the new text.
    if not _is_subsequence(replaced_suffix, text):
        text = full_text[start_offset : matches[0].output_offset].rstrip()
        replaced_suffix = ""
        matches = []
    if text.strip() in ("", replaced_suffix.strip()):
        return None
    suffix_offsets = _compute_replaced_suffix_offsets(replaced_suffix, matches, start_offset)
    return InlineCompletion(text, replaced_prefix_length, suffix_offsets)


def _compute_replaced_suffix_offsets(
    replaced_suffix: str, matches: list[_DelimiterMatch], start_offset: int
) -> tuple[int, ...]:
    """Map each character of `replaced_suffix` to an offset in the output, relative to `start_offset`.

    Whitespace maps to the offset of the delimiter that follows it.
    """
    offsets: list[int] = []
    for match in matches:
        segment = replaced_suffix[len(offsets) : match.auto_closed_end]
        whitespace_length = len(segment) - len(segment.lstrip())
        delimiter_offset = match.output_offset - start_offset
        offsets += [delimiter_offset + max(0, index - whitespace_length) for index in range(len(segment))]
    return tuple(offsets)


def _find_unclosed_delimiter(raw: RawCompletion) -> int | None:
    """Return the offset of the first bracket or literal that `raw` leaves open, if it would enclose existing text."""
    window = raw.window
    replaced_suffix = _get_replaced_suffix(window, _match_auto_closed_delimiters(raw))
    rest_of_line = window.auto_closed_characters[len(replaced_suffix) :] + window.line_suffix
    if not rest_of_line.strip() or raw.text.endswith("\n" + window.line_prefix):
        return None
    _, unclosed_brackets = find_unmatched_brackets(raw.masked_text[raw.cursor_offset :])
    bracket_offsets = [raw.cursor_offset + offset for offset in unclosed_brackets]
    literal_offsets = [
        literal.start for literal in raw.literals if literal.start >= raw.cursor_offset and not literal.is_closed
    ]
    return min(bracket_offsets + literal_offsets, default=None)


def _match_auto_closed_delimiters(raw: RawCompletion) -> list[_DelimiterMatch]:
    """Match the auto-closed delimiters in order, up to the first one that `raw` does not contain."""
    matches = []
    search_start = raw.cursor_offset
    for delimiter in _CLOSING_DELIMITER_PATTERN.finditer(raw.window.auto_closed_characters):
        offset = find_closing_delimiter(raw.text[search_start:], delimiter[0], raw.window.language)
        if offset is None:
            break
        matches.append(_DelimiterMatch(search_start + offset, delimiter.end()))
        search_start += offset + len(delimiter[0])
    return matches


def _get_replaced_suffix(window: PromptWindow, matches: list[_DelimiterMatch]) -> str:
    return window.auto_closed_characters[: matches[-1].auto_closed_end] if matches else ""


def _is_subsequence(subsequence: str, text: str) -> bool:
    remaining_characters = iter(text)
    return all(character in remaining_characters for character in subsequence)
