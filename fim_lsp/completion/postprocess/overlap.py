"""Detects where the output starts to duplicate the suffix. Each rule returns the offset to truncate at, or None."""

import re
from itertools import takewhile

from fim_lsp.completion.raw_completion import RawCompletion
from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.syntax.lines import get_indent_width, get_indent_width_at
from fim_lsp.syntax.literals import (
    BRACKET_PAIRS,
    CLOSING_BRACKETS,
    find_closing_delimiter,
    find_literals,
    find_unmatched_brackets,
    iter_top_level_offsets,
    mask_literals,
)

# How far after the cursor to search for a closing bracket or the next nonblank line.
LOOKAHEAD_CHARACTERS = 4000


def find_overlap_offset(raw: RawCompletion, *, is_finished: bool) -> int | None:
    """Return the smallest offset that any rule finds. `is_finished` means that no more output will follow."""
    offsets = (
        _find_duplicate_next_line(raw, is_finished),
        _find_duplicate_line_suffix(raw, is_finished),
        _find_duplicate_literal_end(raw),
        _find_duplicate_interpolation_end(raw),
        _find_duplicate_closing_bracket(raw, is_finished),
    )
    return min((offset for offset in offsets if offset is not None), default=None)


def get_next_nonblank_line(window: PromptWindow) -> str:
    """Return the first nonblank line below the cursor's line, or an empty string."""
    lines_below = window.document_suffix[:LOOKAHEAD_CHARACTERS].split("\n")[1:]
    return next((line for line in lines_below if line.strip()), "")


def is_inside_word(text: str, offset: int) -> bool:
    return offset > 0 and re.match(r"\w\w", text[offset - 1 : offset + 1]) is not None


def _find_duplicate_next_line(raw: RawCompletion, is_finished: bool) -> int | None:
    """Find a line of the output that equals the next nonblank line of the document."""
    next_line = get_next_nonblank_line(raw.window)
    if not next_line:
        return None
    lines = raw.text.split("\n")
    if not is_finished:
        lines.pop()  # the last line may still grow
    line_start = 0
    for line in lines:
        if line.strip() == next_line.strip() and get_indent_width(line) == get_indent_width(next_line):
            # A line with only punctuation is no duplicate if it may close a bracket that the output opened.
            _, unclosed_brackets = find_unmatched_brackets(raw.masked_text[raw.cursor_offset : line_start])
            if re.search(r"\w", line) or not unclosed_brackets:
                return max(raw.cursor_offset, line_start)
        line_start += len(line) + 1
    return None


def _find_duplicate_line_suffix(raw: RawCompletion, is_finished: bool) -> int | None:
    """Find the whole line suffix, or else its first word, such as the rest of the word that contains the cursor."""
    line_suffix = raw.window.line_suffix.rstrip()
    if not is_finished or not line_suffix:
        return None
    first_word_match = re.match(r"\W*\w+", line_suffix)
    first_word = first_word_match[0] if first_word_match else line_suffix
    new_text = raw.text[raw.cursor_offset :].partition("\n")[0]
    masked_new_text = raw.masked_text[raw.cursor_offset :][: len(new_text)]
    is_cursor_in_word = re.search(r"\w$", raw.window.line_prefix) and re.match(r"\w", first_word)

    first_word_offsets = []
    for offset in iter_top_level_offsets(masked_new_text):
        literal = raw.find_enclosing_literal(raw.cursor_offset + offset)
        if literal and literal.start >= raw.cursor_offset:
            continue
        if is_inside_word(new_text, offset) and not is_cursor_in_word:
            continue
        remaining_text = new_text[offset:]
        if remaining_text.rstrip() == line_suffix:
            return raw.cursor_offset + offset
        shorter, longer = sorted([remaining_text, first_word], key=len)
        if longer.startswith(shorter) and not is_inside_word(longer, len(shorter)):
            first_word_offsets.append(raw.cursor_offset + offset)
    return min(first_word_offsets, default=None)


def _find_duplicate_literal_end(raw: RawCompletion) -> int | None:
    """Find the closing delimiter of the string or comment around the cursor, if the suffix already closes it."""
    literal = raw.find_enclosing_literal(raw.cursor_offset)
    if not (literal and literal.is_closed and raw.window.enclosing_literal):
        return None
    syntax = literal.syntax
    if syntax.is_multiline:
        suffix = raw.window.document_suffix
    else:
        suffix = raw.window.line_suffix.replace("\\" + syntax.closing, "")
    closing_count = suffix.count(syntax.closing)
    if syntax.opening == syntax.closing:
        is_closed_by_suffix = closing_count % 2 == 1
    else:
        is_closed_by_suffix = closing_count > suffix.count(syntax.opening)
    return literal.end - len(syntax.closing) if is_closed_by_suffix else None


def _find_duplicate_interpolation_end(raw: RawCompletion) -> int | None:
    """Find a closing bracket inside the string or comment around the cursor, if the line suffix starts with it."""
    window = raw.window
    next_character = window.line_suffix.lstrip()[:1]
    if not (window.enclosing_literal and next_character and next_character in CLOSING_BRACKETS):
        return None
    offset = find_closing_delimiter(raw.text[raw.cursor_offset :], next_character, window.language)
    return None if offset is None else raw.cursor_offset + offset


def _find_duplicate_closing_bracket(raw: RawCompletion, is_finished: bool) -> int | None:
    """Find a closing bracket whose opening bracket the suffix already closes."""
    masked_new_text = raw.masked_text[raw.cursor_offset :]
    closed_pairs = [pair for pair in BRACKET_PAIRS if find_unmatched_brackets(masked_new_text, pair)[0]]
    if not closed_pairs:
        return None
    window = raw.window
    text = window.prefix + window.auto_closed_characters + window.document_suffix[:LOOKAHEAD_CHARACTERS]
    masked_text = mask_literals(text, find_literals(text, window.language))
    suffix_start = len(window.prefix) + len(window.auto_closed_characters)

    def find_duplicate_of_pair(pair: str) -> int | None:
        # `text` is only a part of the file, so brackets are matched by the indentation widths of their lines.
        _, prefix_openings = find_unmatched_brackets(masked_text[: len(window.prefix)], pair)
        suffix_closings, _ = find_unmatched_brackets(masked_text[suffix_start:], pair)
        output_closings, _ = find_unmatched_brackets(masked_new_text, pair)
        opening_widths = [get_indent_width_at(text, offset) for offset in prefix_openings]
        closing_widths = [get_indent_width_at(text, suffix_start + offset) for offset in suffix_closings]
        for offset in output_closings:
            rest_of_line, newline, _ = masked_new_text[offset:].partition("\n")
            # As in `} else {`, the rest of the line may open a bracket that replaces the closed one.
            _, reopened_brackets = find_unmatched_brackets(rest_of_line, pair)
            may_reopen = reopened_brackets or not (newline or is_finished)
            if may_reopen and not window.line_suffix.strip():
                continue
            min_width = opening_widths[-1] if opening_widths else 0
            opening_count = _count_leading_widths(opening_widths[::-1], min_width)
            closing_count = _count_leading_widths(closing_widths, min_width)
            if closing_count and closing_count >= opening_count:
                return raw.cursor_offset + offset
            if opening_widths:
                opening_widths.pop()
        return None

    offsets = map(find_duplicate_of_pair, closed_pairs)
    return min((offset for offset in offsets if offset is not None), default=None)


def _count_leading_widths(widths: list[int], min_width: int) -> int:
    """Count the items of `widths` before the first one that is less than `min_width`."""
    return len(list(takewhile(lambda width: width >= min_width, widths)))
