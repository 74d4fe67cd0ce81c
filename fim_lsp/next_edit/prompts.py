"""Prompts for the code model, which reads the trigger edit and the target line as two hunks of a unified diff."""

import re
from collections.abc import Callable
from os.path import commonprefix

from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.engine.protocol import GenerationRequest, Priority, ScoreRequest
from fim_lsp.models.special_tokens import Prompt
from fim_lsp.next_edit.proposers.line_candidates import EditCandidate
from fim_lsp.next_edit.trigger_edit import MAX_LINE_CHARACTERS, REDACTION_CONTEXT_LINES, TriggerEdit
from fim_lsp.privacy.redaction import redact_cross_file_secrets, redact_secrets

# The numbers of context lines in the diff.
LINES_ABOVE_TRIGGER = 2
LINES_BELOW_TRIGGER = 1
LINES_ABOVE_TARGET = 4
MAX_CONTEXT_LINE_CHARACTERS = 100
# Scoring continues for this many characters after the last difference between the old and the new line.
SCORED_TRAILING_CHARACTERS = 12
MAX_SCORED_CHARACTERS = 64
MAX_REWRITE_TOKENS = 64


def build_rewrite_request(
    trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int, min_probability: float
) -> GenerationRequest:
    """Return a request for the `+` line that replaces line `row`, with the same indentation."""
    old_line = snapshot.lines[row]
    indentation = old_line[: len(old_line) - len(old_line.lstrip())]
    return GenerationRequest(
        prompt=(*_build_diff_prompt(trigger, snapshot, row), f"-{old_line}\n"),
        forced_prefix=f"+{indentation}",
        ngram_lookup_text=f"+{old_line}\n",
        min_probability=min_probability,
        max_tokens=MAX_REWRITE_TOKENS,
        single_line=True,
        priority=Priority.NEXT_EDIT,
        skip_prefix_cache_write=True,
    )


def build_score_request(candidate: EditCandidate) -> ScoreRequest:
    """Return a request that scores three continuations of the diff.

    They are the old line as context, the new line as context, and the replacement of the old line by the new one.
    """
    old_line = candidate.old_line + "\n"
    new_line = candidate.new_lines[0] + "\n"
    # The shared prefix ends before whitespace, which is a token boundary in every tokenizer.
    prefix = re.sub(r"\s*\S*$", "", commonprefix([old_line, new_line]))
    suffix_length = len(commonprefix([old_line[len(prefix) :][::-1], new_line[len(prefix) :][::-1]]))

    def extract_scored_text(line: str) -> str:
        end = len(line) - suffix_length + SCORED_TRAILING_CHARACTERS
        if rest_of_word := re.compile(r"\w*").match(line, min(end, len(line))):
            end = rest_of_word.end()
        return line[len(prefix) : end][:MAX_SCORED_CHARACTERS]

    continuations = (
        (f" {prefix}", extract_scored_text(old_line)),
        (f" {prefix}", extract_scored_text(new_line)),
        (f"-{old_line}+{prefix}", extract_scored_text(new_line)),
    )
    return ScoreRequest(_build_diff_prompt(candidate.trigger, candidate.snapshot, candidate.row), continuations)


def _build_diff_prompt(trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int) -> Prompt:
    """Return the diff up to, and not including, line `row` of `snapshot`."""
    is_same_document = snapshot is trigger.snapshot
    redact = redact_secrets if is_same_document else redact_cross_file_secrets
    context_above = _format_context_lines(trigger.snapshot, trigger.row - LINES_ABOVE_TRIGGER, trigger.row, redact)
    trigger_hunk = (
        f"{_format_file_header(trigger.snapshot)}@@\n"
        f"{context_above}-{trigger.change.old_line}\n+{trigger.change.new_line}\n"
    )
    next_row = trigger.row + 1
    if is_same_document and 0 <= row - next_row <= LINES_BELOW_TRIGGER + LINES_ABOVE_TARGET:
        # The two hunks would touch or overlap, so they are merged.
        return trigger_hunk, _format_context_lines(snapshot, next_row, row)
    context_below = _format_context_lines(trigger.snapshot, next_row, next_row + LINES_BELOW_TRIGGER, redact)
    target_header = "" if is_same_document else _format_file_header(snapshot)
    target_context = _format_context_lines(snapshot, row - LINES_ABOVE_TARGET, row)
    return trigger_hunk, context_below, f"{target_header}@@\n{target_context}"


def _format_file_header(snapshot: DocumentSnapshot) -> str:
    return f"--- a/{snapshot.file_name}\n+++ b/{snapshot.file_name}\n"


def _format_context_lines(
    snapshot: DocumentSnapshot, start_row: int, end_row: int, redact: Callable[[str], str] = redact_secrets
) -> str:
    """Return the rows from `start_row` up to `end_row` as redacted context lines. `start_row` may be negative."""
    redaction_start_row = max(0, start_row - REDACTION_CONTEXT_LINES)
    text = "\n".join(line[: 4 * MAX_LINE_CHARACTERS] for line in snapshot.lines[redaction_start_row:end_row])
    start_index = max(0, start_row) - redaction_start_row
    end_index = max(0, end_row - redaction_start_row)
    lines = redact(text).split("\n")[start_index:end_index]
    return "".join(f" {line[:MAX_CONTEXT_LINE_CHARACTERS]}\n" for line in lines)
