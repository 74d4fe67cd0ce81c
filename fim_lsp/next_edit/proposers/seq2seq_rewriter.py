"""Rewrites documentation with a T5 model: numbered sentences and trigger edits in, an edit script out."""

import re
from collections.abc import Iterable, Sequence

from fim_lsp.document.edit_history import find_diff_hunks
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.engine.protocol import Engine, FinishEvent, FinishReason, GenerationRequest, Priority, TextDelta
from fim_lsp.next_edit.documentation_blocks import DocumentationBlock, find_documentation_blocks
from fim_lsp.next_edit.documentation_references import QUOTED_VALUE
from fim_lsp.next_edit.edit_script import Revision, contains_marker, format_numbered_units, parse_edit_script
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from fim_lsp.next_edit.proposers.oov_restoration import (
    keep_explained_differences,
    preserves_oov_characters,
    restore_oov_characters,
)
from fim_lsp.next_edit.token_rules import is_word
from fim_lsp.next_edit.trigger_edit import TriggerEdit
from fim_lsp.privacy.redaction import redact_secrets

MAX_SCRIPT_TOKENS = 384
# A longer block is split into chunks of this size.
MAX_BLOCK_SENTENCES = 12
# A trigger edit affects a block within this many rows, whatever words the block contains.
MAX_ADJACENT_ROWS = 3


def build_rewriter_input(sentences: Sequence[str], triggers: Iterable[TriggerEdit]) -> tuple[str, str]:
    """Return the two prompt segments: `sentences`, and a description of `triggers`, which the engine may truncate."""
    descriptions = (
        f"({index}) {trigger.snapshot.file_name}: {_describe_trigger(trigger)}"
        for index, trigger in enumerate(triggers)
    )
    return f"update: {format_numbered_units(sentences)}", "evidence: " + " ".join(descriptions)


def find_affected_blocks(trigger: TriggerEdit, snapshot: DocumentSnapshot) -> list[DocumentationBlock]:
    """Return the blocks that are adjacent to `trigger` or contain a word that it removed, nearest first."""
    removed_words, _ = _collect_changed_words([trigger])

    def is_affected(block: DocumentationBlock) -> bool:
        adjacent_rows = range(block.rows.start - MAX_ADJACENT_ROWS, block.rows.stop + MAX_ADJACENT_ROWS)
        is_adjacent = snapshot is trigger.snapshot and trigger.row in adjacent_rows
        return is_adjacent or _contains_any_word(" ".join(block.sentence_texts), removed_words)

    def get_distance(block: DocumentationBlock) -> float:
        return min(trigger.get_row_distance(snapshot, row) for row in (block.rows[0], block.rows[-1]))

    return sorted(filter(is_affected, find_rewritable_blocks(snapshot)), key=get_distance)


def find_rewritable_blocks(snapshot: DocumentSnapshot) -> list[DocumentationBlock]:
    """Return the documentation blocks, in chunks of at most `MAX_BLOCK_SENTENCES` sentences.

    A chunk is omitted if it has a secret, which could not be restored after redaction, or an edit script marker.
    """
    chunks = []
    for block in find_documentation_blocks(snapshot):
        for start in range(0, len(block.sentence_spans), MAX_BLOCK_SENTENCES):
            chunk = DocumentationBlock(snapshot, block.sentence_spans[start : start + MAX_BLOCK_SENTENCES])
            text = " ".join(chunk.sentence_texts)
            if redact_secrets(text) == text and not contains_marker(text):
                chunks.append(chunk)
    return chunks


async def rewrite_documentation_block(
    engine: Engine, block: DocumentationBlock, triggers: list[TriggerEdit], selected_rows: range | None = None
) -> EditSuggestion | None:
    """Return the model's update of `block`, or None. With `selected_rows`, only sentences within those change."""
    triggers = [trigger for trigger in triggers if trigger.can_propagate_to(block.snapshot)]
    if not triggers:
        return None
    sentences = block.sentence_texts
    prompt = build_rewriter_input(sentences, triggers)
    request = GenerationRequest(prompt, max_tokens=MAX_SCRIPT_TOKENS, priority=Priority.NEXT_EDIT)
    outputs = [output async for output in engine.generate(request)]
    is_complete = any(isinstance(output, FinishEvent) and output.reason is FinishReason.STOP for output in outputs)
    deltas = [output for output in outputs if isinstance(output, TextDelta)]
    script = "".join(delta.text for delta in deltas)
    generated_revision = parse_edit_script(script, len(sentences), is_complete=is_complete)

    prompt_words = " ".join(prompt).split()
    removed_words, added_words = _collect_changed_words(triggers)
    is_rename = all(trigger.text_kind == "code" and rule.is_rename for trigger in triggers for rule in trigger.rules)
    revision = Revision()
    for index, new_sentence in generated_revision.items():
        old_sentence = sentences[index]
        if new_sentence:
            new_sentence = restore_oov_characters(new_sentence, old_sentence, prompt_words)
            new_sentence = keep_explained_differences(old_sentence, new_sentence, removed_words, added_words)
        if new_sentence:
            changes_quoted_value = QUOTED_VALUE.findall(old_sentence) != QUOTED_VALUE.findall(new_sentence)
            is_valid = preserves_oov_characters(old_sentence, new_sentence) and not (is_rename and changes_quoted_value)
        else:
            # Only a sentence with a removed word may be deleted.
            is_valid = _contains_any_word(old_sentence, removed_words)
        sentence_rows = DocumentationBlock(block.snapshot, block.sentence_spans[index : index + 1]).rows
        if is_valid and (selected_rows is None or {*sentence_rows} <= {*selected_rows}):
            revision[index] = new_sentence
    if not revision:
        return None
    # Most of the model's uncertainty comes from copy errors, which are repaired above, so the square root is used.
    return _build_suggestion(block, revision, deltas[-1].probability ** 0.5)


def _collect_changed_words(triggers: list[TriggerEdit]) -> tuple[set[str], set[str]]:
    """Return the words that `triggers` removed, and the words that they added."""
    rules = [rule for trigger in triggers for rule in trigger.rules]
    removed_words = {token for rule in rules for token in rule.old_tokens if is_word(token)}
    added_words = {token for rule in rules for token in rule.new_tokens if is_word(token)}
    return removed_words, added_words


def _contains_any_word(text: str, words: set[str]) -> bool:
    return not words.isdisjoint(re.findall(r"\w+", text))


def _build_suggestion(
    block: DocumentationBlock, sentence_revision: Revision, probability: float
) -> EditSuggestion | None:
    """Convert `sentence_revision` to rows. Return None if it changes nothing, or changes where a literal ends."""
    snapshot = block.snapshot
    new_text = block.apply_revision(sentence_revision)
    if new_text == snapshot.text or _changes_closing_delimiter_count(snapshot, new_text):
        return None
    new_lines = new_text.split("\n")
    row_revision = Revision()
    for removed_rows, added_rows in find_diff_hunks(snapshot.lines, new_lines):
        added_lines = new_lines[added_rows.start : added_rows.stop]
        if len(removed_rows) == len(added_lines):
            row_revision |= zip(removed_rows, added_lines, strict=True)
        elif removed_rows:
            row_revision |= dict.fromkeys(removed_rows)
            if added_lines:
                row_revision[removed_rows.start] = "\n".join(added_lines)
    return EditSuggestion(snapshot, row_revision, probability) if row_revision else None


def _changes_closing_delimiter_count(snapshot: DocumentSnapshot, new_text: str) -> bool:
    if snapshot.language.name == "markdown":
        return False
    return any(
        new_text.count(syntax.closing) != snapshot.text.count(syntax.closing)
        for syntax in snapshot.language.literal_syntaxes
        if syntax.is_multiline and len(syntax.closing) > 1
    )


def _describe_trigger(trigger: TriggerEdit) -> str:
    """Return the description that the model reads. Trained models depend on its exact wording."""
    replacements = dict.fromkeys(
        ("".join(rule.old_tokens).strip(" ,"), "".join(rule.new_tokens).strip(" ,")) for rule in trigger.rules
    )
    clauses = []
    for old_text, new_text in replacements:
        if old_text and new_text:
            clauses.append(f"{old_text} became {new_text}")
        elif old_text:
            clauses.append(f"removed {old_text}")
        else:
            clauses.append(f"added {new_text}")
    return f"{' and '.join(clauses)} in {trigger.change.new_line.strip()}"
