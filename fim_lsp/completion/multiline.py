"""The completion for an invoked request: one statement, or a multi-line infill that joins the suffix."""

import re
from collections.abc import Iterator
from itertools import islice
from os.path import commonprefix

from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.postprocess.overlap import find_overlap_offset, get_next_nonblank_line
from fim_lsp.completion.postprocess.stop_rules import find_degeneration, iterate_statement_starts
from fim_lsp.completion.postprocess.syntax_validation import SyntaxValidator
from fim_lsp.completion.raw_completion import RawCompletion
from fim_lsp.completion.stream import CompletionStream
from fim_lsp.engine.protocol import FinishEvent, FinishReason
from fim_lsp.syntax.lines import get_indent_width, get_indent_width_at
from fim_lsp.syntax.literals import STRING_MASK

# How many tokens the model may generate after the first statement without joining the suffix.
MAX_TOKENS_AFTER_FIRST_STATEMENT = 112
# Each validation parses the document.
MAX_VALIDATED_CANDIDATES = 8
MIN_SUFFIX_MATCH_CHARACTERS = 3
# Returned instead of an end offset to stop reading when the output will not join the suffix.
NO_JOIN_OFFSET = 0
_DEFINITION_PATTERN = re.compile(r"\s*(@|(async\s+)?(def|class|function|func|fn)\s)")
_FIRST_LINE_PATTERN = re.compile(r"\s*.*")


async def complete_multiline(stream: CompletionStream, validator: SyntaxValidator) -> CompletionCandidate:
    """Return the best candidate that `validator` accepts, or only the first line if it accepts none."""
    window = stream.raw_completion.window
    first_statement = await stream.read_statement(multiline=window.allows_multiline)
    if window.is_in_single_line_literal:
        return first_statement
    if not _may_need_more_statements(stream.raw_completion) and validator.is_syntax_valid(first_statement):
        return first_statement

    max_delta_count = stream.delta_count + MAX_TOKENS_AFTER_FIRST_STATEMENT

    def find_end_offset() -> int | None:
        if stream.delta_count > max_delta_count:
            return NO_JOIN_OFFSET
        return _find_infill_end(stream.raw_completion, stream.finish_event)

    end_offset = await stream.read_until(find_end_offset)
    if window.line_suffix.strip():
        candidates = _iterate_line_suffix_candidates(stream.raw_completion, end_offset, first_statement)
    else:
        candidates = _iterate_whole_line_candidates(stream.raw_completion, end_offset, first_statement)
    for candidate in islice(dict.fromkeys(candidates), MAX_VALIDATED_CANDIDATES):
        if validator.is_syntax_valid(candidate):
            return candidate
    return _truncate_to_first_line(stream.raw_completion, first_statement)


def _may_need_more_statements(raw: RawCompletion) -> bool:
    """True on a blank line inside a block, or if the output ended a line without reaching the line suffix."""
    if raw.window.line_suffix.strip():
        return "\n" in raw.text and find_overlap_offset(raw, is_finished=True) is None
    is_docstring = raw.masked_text.lstrip()[:1] == STRING_MASK
    if raw.window.line_prefix.strip() or is_docstring:
        return False
    return _get_first_indent_width(raw) > 0


def _find_infill_end(raw: RawCompletion, finish_event: FinishEvent | None) -> int | None:
    """Return the offset at which the infill ends, NO_JOIN_OFFSET, or None if the output so far has no end."""
    is_finished = finish_event is not None
    if raw.window.line_suffix.strip():
        join_offset = _find_whole_line_suffix(raw, is_finished=is_finished)
    else:
        join_offset = find_overlap_offset(raw, is_finished=is_finished)
    for offset in (join_offset, find_degeneration(raw), _find_block_exit(raw)):
        if offset is not None:
            return offset
    return len(raw.text) if finish_event and finish_event.reason is FinishReason.STOP else None


def _find_whole_line_suffix(raw: RawCompletion, *, is_finished: bool) -> int | None:
    """Return the offset at which a line of the output ends with the whole line suffix."""
    escaped_suffix = re.escape(raw.window.line_suffix.rstrip())
    line_end = r"(\n|\Z)" if is_finished else r"\n"
    match = re.compile(rf"{escaped_suffix}[ \t]*{line_end}").search(raw.text, raw.cursor_offset)
    return match.start() if match else None


def _find_block_exit(raw: RawCompletion) -> int | None:
    """Return the offset before the next definition or top-level statement in the output.

    Return NO_JOIN_OFFSET at a line outside the suffix's block: the model has generated past the suffix.
    """
    first_width = _get_first_indent_width(raw)
    suffix_width = 1 if raw.window.line_suffix.strip() else get_indent_width(get_next_nonblank_line(raw.window))
    for line_start, previous_line in iterate_statement_starts(raw):
        line = raw.text[line_start:].partition("\n")[0]
        follows_decorator = previous_line.lstrip().startswith("@")
        if not line.strip() or not raw.text[:line_start].strip() or follows_decorator:
            continue
        line_width = get_indent_width(line)
        if line_width < min(suffix_width, first_width):
            return NO_JOIN_OFFSET
        if line_width == 0 or (_DEFINITION_PATTERN.match(line) and line_width <= first_width):
            return line_start - 1
    return None


def _get_first_indent_width(raw: RawCompletion) -> int:
    """Return the indentation width of the first nonblank line of the output."""
    return get_indent_width_at(raw.text, len(raw.text) - len(raw.text.lstrip()))


def _iterate_whole_line_candidates(
    raw: RawCompletion, end_offset: int | None, first_statement: CompletionCandidate
) -> Iterator[CompletionCandidate]:
    """Yield candidates for a cursor at the end of its line, best first.

    The order is: the output up to `end_offset` if it joined the suffix, `first_statement`, shorter runs of whole
    statements, then longer ones. Within each group, a length closer to that of `first_statement` comes first.
    """
    if end_offset:
        yield CompletionCandidate(raw.text[:end_offset], is_complete=True)
    yield first_statement
    max_offset = end_offset or len(raw.text)
    statement_ends = [line_start - 1 for line_start, _ in iterate_statement_starts(raw)]
    offsets = [offset for offset in statement_ends if raw.cursor_offset < offset < max_offset]
    first_length = len(first_statement.text)
    for offset in sorted(offsets, key=lambda offset: (offset > first_length, abs(offset - first_length))):
        yield CompletionCandidate(raw.text[:offset].rstrip(), is_complete=True)


def _iterate_line_suffix_candidates(
    raw: RawCompletion, end_offset: int | None, first_statement: CompletionCandidate
) -> Iterator[CompletionCandidate]:
    """Yield candidates for a cursor with text after it on its line, best first.

    The order is: the output up to `end_offset` if it joined the suffix, `first_statement`, then the output up to each
    partial match of the line suffix, longest match first.
    """
    text = raw.text
    if end_offset:
        text = text[:end_offset]
        yield CompletionCandidate(text, is_complete=True, is_verbatim=True)
    yield first_statement
    match_lengths = {
        offset: len(commonprefix([text[offset:], raw.window.line_suffix]))
        for offset in range(raw.cursor_offset + 1, len(text))
    }
    for offset in sorted(match_lengths, key=lambda offset: -match_lengths[offset]):
        if match_lengths[offset] >= MIN_SUFFIX_MATCH_CHARACTERS:
            yield CompletionCandidate(text[:offset], is_complete=True, is_verbatim=True)


def _truncate_to_first_line(raw: RawCompletion, statement: CompletionCandidate) -> CompletionCandidate:
    first_line = _FIRST_LINE_PATTERN.match(statement.text, raw.cursor_offset)
    if first_line and statement.text[first_line.end() :].strip():
        return CompletionCandidate(statement.text[: first_line.end()], is_complete=True)
    return statement
