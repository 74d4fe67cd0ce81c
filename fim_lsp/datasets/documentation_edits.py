"""Documentation blocks near a code change, with their expected revisions: from git history, or synthetic."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from rapidfuzz.distance import Indel
from tqdm import tqdm

from fim_lsp.datasets.git_history import FileRevision, iterate_file_revisions
from fim_lsp.datasets.next_edit_cases import NextEditCase, build_next_edit_case, find_changed_hunks
from fim_lsp.datasets.round_robin import interleave_iterators
from fim_lsp.datasets.signature_edits import generate_signature_revisions
from fim_lsp.document.edit_history import find_diff_hunks
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.documentation_blocks import DocumentationBlock, find_documentation_blocks
from fim_lsp.next_edit.edit_script import Revision
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from fim_lsp.next_edit.proposers.seq2seq_rewriter import find_affected_blocks
from fim_lsp.next_edit.trigger_edit import are_lines_promptable

MAX_HUNKS_PER_REVISION = 12
MAX_HISTORY_REVISIONS = 4000
# Nearly all documentation near a change is up to date, so those blocks are downsampled to this ratio.
UP_TO_DATE_BLOCKS_PER_OUTDATED_BLOCK = 1
MIN_SENTENCE_SIMILARITY = 0.5


@dataclass(frozen=True)
class DocumentationExample:
    case: NextEditCase
    block: DocumentationBlock
    # The expected revision of `block`. Empty if the block is up to date.
    revision: Revision

    def score_suggestions(self, suggestions: list[EditSuggestion]) -> list[tuple[str, bool]]:
        """Apply every line of `suggestions` that is inside `block`, and return (metric name, value) pairs."""
        snapshot = self.case.snapshot
        original_lines = dict(enumerate(snapshot.lines))
        changed_lines = {
            row: line
            for suggestion in suggestions
            for row, line in suggestion.revision.items()
            if row in self.block.rows
        }
        actual_text = "\n".join(line for line in (original_lines | changed_lines).values() if line is not None)
        actual_snapshot = DocumentSnapshot.from_file(snapshot.document_id, actual_text)
        actual_revision = compute_block_revision(self.block, actual_snapshot)
        is_exact = actual_text.split() == self.block.apply_revision(self.revision).split()

        scores = [("all blocks exact", is_exact)]
        if self.revision:
            scores.append(("outdated blocks exact", is_exact))
        for index in range(len(self.block.sentence_texts)):
            if index not in self.revision:
                scores.append(("up-to-date sentences left alone", index not in actual_revision))
        return scores


def sample_documentation_examples(
    directories: list[Path], sample_size: int, seed: int, *, synthetic: bool
) -> list[DocumentationExample]:
    """Return up to `sample_size` examples, round-robin from `directories`.

    With `synthetic`, they are generated from the current source files. Otherwise they come from git history.
    """
    iterators = [_iterate_examples(directory.resolve(), random.Random(seed), synthetic) for directory in directories]
    examples = islice(interleave_iterators(iterators), sample_size)
    description = "Generating examples" if synthetic else "Reading history"
    return list(tqdm(examples, description, leave=False, unit=" examples", mininterval=5))


def compute_block_revision(block: DocumentationBlock, new_snapshot: DocumentSnapshot) -> Revision:
    """Return the sentences of `block` that are changed or deleted in `new_snapshot`. Added sentences are ignored."""
    old_blocks = list(find_documentation_blocks(block.snapshot))
    new_blocks = find_documentation_blocks(new_snapshot)
    old_sentences = [sentence for old_block in old_blocks for sentence in old_block.sentence_texts]
    new_sentences = [sentence for new_block in new_blocks for sentence in new_block.sentence_texts]
    first_word_spans = [word_spans[0] for old_block in old_blocks for word_spans in old_block.sentence_spans]
    first_index = first_word_spans.index(block.sentence_spans[0][0])

    revision: Revision = {}
    for removed, added in find_diff_hunks(old_sentences, new_sentences):
        replacements = new_sentences[added.start : added.stop]
        for index in removed:
            index_in_block = index - first_index
            if not 0 <= index_in_block < len(block.sentence_texts):
                continue
            if len(replacements) == len(removed):
                revision[index_in_block] = replacements[index - removed.start]
            else:
                revision[index_in_block] = _find_most_similar_sentence(old_sentences[index], replacements)
    return revision


def _find_most_similar_sentence(sentence: str, candidates: list[str]) -> str | None:
    """Return None if no candidate reaches MIN_SENTENCE_SIMILARITY."""
    compute_similarity = partial(Indel.normalized_similarity, sentence)
    best_candidate = max(candidates, key=compute_similarity, default="")
    return best_candidate if compute_similarity(best_candidate) >= MIN_SENTENCE_SIMILARITY else None


def _iterate_examples(directory: Path, rng: random.Random, synthetic: bool) -> Iterator[DocumentationExample]:
    """Yield at most one example per file revision, preferring an outdated block."""
    if synthetic:
        file_revisions = generate_signature_revisions(directory, rng)
    else:
        file_revisions = islice(iterate_file_revisions(directory, rng), MAX_HISTORY_REVISIONS)
    up_to_date_quota = UP_TO_DATE_BLOCKS_PER_OUTDATED_BLOCK
    for file_revision in file_revisions:
        examples = list(_extract_examples(file_revision))
        outdated_examples = [example for example in examples if example.revision]
        if outdated_examples:
            up_to_date_quota += UP_TO_DATE_BLOCKS_PER_OUTDATED_BLOCK
            yield outdated_examples[0]
        elif examples and up_to_date_quota > 0:
            up_to_date_quota -= 1
            yield examples[0]


def _extract_examples(file_revision: FileRevision) -> Iterator[DocumentationExample]:
    """Yield blocks that are unchanged, or whose revision is explained by one changed line of code."""
    hunks = find_changed_hunks(file_revision)
    if len(hunks) > MAX_HUNKS_PER_REVISION:
        return
    old_lines = file_revision.old_text.split("\n")
    new_snapshot = DocumentSnapshot.from_file(file_revision.path, file_revision.new_text)
    for rows, new_lines in hunks:
        if len(rows) != len(new_lines):
            continue
        for row, new_line in zip(rows, new_lines, strict=True):
            case = build_next_edit_case(file_revision, row, new_line, [])
            is_code_trigger = (
                are_lines_promptable(case.snapshot, row, old_lines[row], new_line)
                and case.edit_history.latest_changes
                and case.trigger.text_kind != "prose"
            )
            if not is_code_trigger:
                continue
            for block in find_affected_blocks(case.trigger, case.snapshot)[:1]:
                example = DocumentationExample(case, block, compute_block_revision(block, new_snapshot))
                if row not in block.rows and _is_explained_by_change(example):
                    yield example


def _is_explained_by_change(example: DocumentationExample) -> bool:
    """Return whether every revised sentence loses a word that the code line lost, and gains only the line's words."""
    change = example.case.change
    new_line_words = _extract_words(change.new_line)
    removed_line_words = _extract_words(change.old_line) - new_line_words
    for index, new_sentence in example.revision.items():
        old_words = _extract_words(example.block.sentence_texts[index])
        new_words = _extract_words(new_sentence or "")
        if removed_line_words.isdisjoint(old_words - new_words) or not new_words - old_words <= new_line_words:
            return False
    return True


def _extract_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
