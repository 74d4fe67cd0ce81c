"""Stop rules. Each returns an end offset or None, and the smallest offset applies, so their order is irrelevant."""

import re
from collections.abc import Iterator

from fim_lsp.completion.postprocess.overlap import find_overlap_offset, get_next_nonblank_line, is_inside_word
from fim_lsp.completion.raw_completion import RawCompletion
from fim_lsp.engine.protocol import FinishEvent, FinishReason
from fim_lsp.syntax.imports import IMPORT_PATTERN
from fim_lsp.syntax.lines import get_indent_width
from fim_lsp.syntax.literals import COMMENT_MASK, find_unmatched_brackets

_SPECIAL_TOKEN_PATTERN = re.compile(r"<\|\w+\|>")
_PARTIAL_SPECIAL_TOKEN_PATTERN = re.compile(r"<(\|\w*\|?)?$")
# A line that continues the previous statement at the same indentation.
_CONTINUATION_PATTERN = re.compile(
    r"(else|elif|elsif|elseif|except|finally|catch|rescue|ensure|when|then|do|end|fi|done|esac|until)\b"
    r"|[{.?:]|&&|\|\||</"
)
# A line that requires another after it: a comment, a decorator, a template or a block header.
_REQUIRES_NEXT_LINE_PATTERN = re.compile(
    rf"\s*({COMMENT_MASK}|@|#\[|template\b)|.*(\\|:|\bthen|\bdo)[\s{COMMENT_MASK}]*$"
)
# The start of a line that is still too short to be matched against _CONTINUATION_PATTERN.
_PARTIAL_FIRST_WORD_PATTERN = re.compile(r"\s*(\w*|\W)")
_NON_WHITESPACE_PATTERN = re.compile(r"\S")
_MIN_REPETITION_COUNT = 4
# In characters: the longest repeated unit that is detected, and the longest tolerated repetition without words.
_MAX_REPETITION_LENGTH = 100


def find_stop_offset(raw: RawCompletion, *, multiline: bool, is_finished: bool) -> int | None:
    """Return the offset at which the completion is complete, or None if the output so far does not reach it."""
    offsets = (
        find_degeneration(raw),
        _find_statement_end(raw, is_finished) if multiline else _find_line_end(raw),
        find_overlap_offset(raw, is_finished=False),
    )
    return min((offset for offset in offsets if offset is not None), default=None)


def find_degeneration(raw: RawCompletion) -> int | None:
    """Return the offset at which the output spells a special token or starts to repeat itself."""
    offsets = (_find_special_token_text(raw), _find_repetition(raw))
    return min((offset for offset in offsets if offset is not None), default=None)


def is_block_start(raw: RawCompletion, first_line: str) -> bool:
    """Whether `first_line` of the output opens a block that has no body yet, or is the first line of an empty block."""
    if not first_line.strip():
        return False
    line_width = get_indent_width(first_line)
    next_line_width = get_indent_width(get_next_nonblank_line(raw.window))
    masked_line = raw.masked_text[: len(first_line)]
    _, unclosed_brackets = find_unmatched_brackets(masked_line)
    if unclosed_brackets or _REQUIRES_NEXT_LINE_PATTERN.match(masked_line.replace(COMMENT_MASK, " ")):
        return next_line_width <= line_width
    previous_line = raw.window.lines_above.rstrip().rpartition("\n")[2]
    return max(next_line_width, get_indent_width(previous_line)) < line_width


def find_truncation_offset(raw: RawCompletion, finish_event: FinishEvent) -> int:
    """Return the end offset for incomplete output: after its last whole statement, first line or last whole word."""
    text = raw.text
    statement_ends = [
        line_start - 1
        for line_start, previous_line in iterate_statement_starts(raw)
        if text[raw.cursor_offset : line_start].strip() and not _REQUIRES_NEXT_LINE_PATTERN.match(previous_line)
    ]
    if statement_ends:
        return statement_ends[-1]
    line_end = _find_line_end(raw)
    if line_end is not None:
        return line_end

    partial_special_token = _PARTIAL_SPECIAL_TOKEN_PATTERN.search(text, raw.cursor_offset)
    end_offset = partial_special_token.start() if partial_special_token else len(text)
    is_low_confidence = finish_event.reason is FinishReason.LOW_CONFIDENCE
    # At the token limit the next character is unknown, so the last word is assumed to continue.
    extended_text = text + (finish_event.next_text if is_low_confidence else "_")
    while (
        end_offset > raw.cursor_offset
        and is_inside_word(extended_text, end_offset)
        and extended_text[end_offset].isascii()
    ):
        end_offset -= 1
    last_word_end = len(text[:end_offset].rstrip())
    # An incomplete completion of one character is dropped, since accepting it saves no keystroke.
    if last_word_end <= raw.cursor_offset + 1:
        return raw.cursor_offset
    return end_offset if is_low_confidence else last_word_end


def iterate_statement_starts(raw: RawCompletion) -> Iterator[tuple[int, str]]:
    """Yield the offset of each line start outside brackets and literals, with the previous nonblank masked line."""
    line_start = 0
    previous_line = ""
    for line in raw.masked_text.split("\n")[:-1]:
        line_start += len(line) + 1
        if line.strip():
            previous_line = line
        _, unclosed_brackets = find_unmatched_brackets(raw.masked_text[:line_start])
        if not unclosed_brackets and not raw.find_enclosing_literal(line_start):
            yield line_start, previous_line


def _find_special_token_text(raw: RawCompletion) -> int | None:
    """Models spell special tokens with ordinary tokens, and some, such as `<|cursor|>`, exist only in that form."""
    match = _SPECIAL_TOKEN_PATTERN.search(raw.text, raw.cursor_offset)
    return match.start() if match else None


def _find_repetition(raw: RawCompletion) -> int | None:
    """If the output ends in a repetition loop, return the offset after the first of the detected repetitions."""
    new_text = raw.text[raw.cursor_offset :]
    max_period = min(_MAX_REPETITION_LENGTH, len(new_text) // _MIN_REPETITION_COUNT)
    for period in range(1, max_period + 1):
        unit = new_text[-period:]
        if not new_text.endswith(unit * _MIN_REPETITION_COUNT):
            continue
        # Lists of numbers and lines of dashes are legitimate repetition, up to _MAX_REPETITION_LENGTH.
        has_word = period > 1 and re.search(r"[^\W\d_]{2}", unit * 2)
        repetition_count = _MIN_REPETITION_COUNT if has_word else _MAX_REPETITION_LENGTH // period
        if new_text.endswith(unit * repetition_count):
            return len(raw.text) - period * (max(repetition_count, _MIN_REPETITION_COUNT) - 1)
    return None


def _find_line_end(raw: RawCompletion) -> int | None:
    newline_offset = raw.text.find("\n", raw.cursor_offset)
    return newline_offset if newline_offset >= 0 else None


def _find_statement_end(raw: RawCompletion, is_finished: bool) -> int | None:
    """Return the end of the first statement with its body or, on the last line of a block, the end of that block."""
    text = raw.text
    first_character = _NON_WHITESPACE_PATTERN.search(text, raw.cursor_offset)
    if not first_character:
        return None
    first_line_start = text.rfind("\n", 0, first_character.start()) + 1
    first_width = get_indent_width(text[first_line_start:])
    suffix_width = get_indent_width(get_next_nonblank_line(raw.window))
    starts_on_blank_line = first_line_start > 0 or not raw.window.line_prefix.strip()
    completes_block = suffix_width < first_width and starts_on_blank_line

    for line_start, previous_line in iterate_statement_starts(raw):
        if line_start <= first_line_start:
            continue
        if suffix_width > first_width:  # the document already has the statement's body
            return line_start - 1
        line = text[line_start:].partition("\n")[0]
        if not line.strip():
            continue
        if not is_finished and text.endswith(line) and _PARTIAL_FIRST_WORD_PATTERN.fullmatch(line):
            continue
        line_above = text[: line_start - 1].rpartition("\n")[2]
        is_continuation = (
            completes_block
            or _CONTINUATION_PATTERN.match(line.lstrip())
            or _REQUIRES_NEXT_LINE_PATTERN.match(previous_line)
            or _is_same_line_group(raw, line_above, line)
        )
        line_width = get_indent_width(line)
        if line_width < first_width or (line_width == first_width and not is_continuation):
            return line_start - 1
    return None


def _is_same_line_group(raw: RawCompletion, line_above: str, line: str) -> bool:
    """Consecutive imports count as one statement, as do the lines of a Markdown paragraph or list."""
    if raw.window.language.name == "markdown":
        return bool(line_above.strip()) and not line_above.startswith("#") and not line.startswith("#")
    return bool(IMPORT_PATTERN.match(line_above) and IMPORT_PATTERN.match(line))
