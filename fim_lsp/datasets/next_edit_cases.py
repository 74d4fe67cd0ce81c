"""Next-edit examples from git history: one hunk of a commit is the trigger edit, and the others are the targets."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from fim_lsp.common.errors import UserError
from fim_lsp.datasets.git_history import FileRevision, iterate_file_revisions
from fim_lsp.datasets.round_robin import interleave_iterators
from fim_lsp.document.edit_history import EditHistory, LineChange, find_diff_hunks
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from fim_lsp.next_edit.trigger_edit import TriggerEdit

HUNK_COUNT_RANGE = range(2, 7)
MAX_HUNK_LINES = 4
RANDOM_TRIGGER_PROBABILITY = 0.5

# A row range of the old file, and the lines that replace it.
Hunk = tuple[range, list[str]]


@dataclass(frozen=True)
class NextEditCase:
    """A file to which a single one-line `change` of a commit has been applied."""

    change: LineChange
    snapshot: DocumentSnapshot
    # The commit's other hunks in this file, which are not applied to `snapshot`.
    remaining_hunks: list[Hunk]

    @property
    def edit_history(self) -> EditHistory:
        """A new history that contains only `change`."""
        new_lines = self.snapshot.lines
        old_lines = [*new_lines[: self.change.row], self.change.old_line, *new_lines[self.change.row + 1 :]]
        history = EditHistory()
        history.record_edit(self.snapshot.document_id, old_lines, new_lines)
        return history

    @cached_property
    def trigger(self) -> TriggerEdit:
        return TriggerEdit(self.change, self.snapshot, self.change.row)

    @property
    def kind(self) -> str:
        """The category under which `fim-lsp eval edits` reports this case."""
        if self.trigger.text_kind == "prose":
            return "prose"
        rules = self.trigger.rules
        if self.trigger.text_kind == "code" and rules and all(rule.is_rename for rule in rules):
            return "renames"
        return "other code"

    def score_suggestion(self, suggestion: EditSuggestion | None) -> dict[str, float]:
        """Return scores by metric name. `suggestion` is correct if it equals an entire hunk below `change`."""
        if suggestion is None:
            return {"offered": False, "right": False}
        is_below_change = suggestion.rows.start > self.change.row
        is_correct = is_below_change and (suggestion.rows, suggestion.new_lines) in self.remaining_hunks
        is_part_of_hunk = any(
            set(suggestion.rows) <= set(rows) and set(suggestion.new_lines) <= set(lines)
            for rows, lines in self.remaining_hunks
        )
        return {"offered": True, "right": is_correct, "precision": is_correct, "part of a hunk": is_part_of_hunk}


def sample_next_edit_cases(
    directories: list[Path], sample_size: int, seed: int, *, any_hunk: bool = False
) -> list[NextEditCase]:
    """Return up to `sample_size` cases, round-robin from the git histories of `directories`.

    The trigger edit is a file's first one-line hunk. With `any_hunk`, it is a random one-line hunk with probability
    RANDOM_TRIGGER_PROBABILITY.
    """
    iterators = [_iterate_cases(directory.resolve(), random.Random(seed), any_hunk) for directory in directories]
    cases = list(islice(interleave_iterators(iterators), sample_size))
    if not cases:
        raise UserError(f"The git history of {', '.join(map(str, directories))} has no change of 2 to 6 small hunks.")
    return cases


def build_next_edit_case(revision: FileRevision, row: int, new_line: str, remaining_hunks: list[Hunk]) -> NextEditCase:
    """Return the case in which `new_line` replaces `row` of `revision.old_text`."""
    old_lines = revision.old_text.split("\n")
    text = "\n".join([*old_lines[:row], new_line, *old_lines[row + 1 :]])
    change = LineChange(revision.path, row, old_lines[row], new_line)
    return NextEditCase(change, DocumentSnapshot.from_file(revision.path, text), remaining_hunks)


def find_changed_hunks(revision: FileRevision) -> list[Hunk]:
    old_lines = revision.old_text.split("\n")
    new_lines = revision.new_text.split("\n")
    return [(removed, new_lines[added.start : added.stop]) for removed, added in find_diff_hunks(old_lines, new_lines)]


def _iterate_cases(directory: Path, rng: random.Random, any_hunk: bool) -> Iterator[NextEditCase]:
    for revision in iterate_file_revisions(directory, rng):
        hunks = find_changed_hunks(revision)
        hunk_sizes = [max(len(rows), len(lines)) for rows, lines in hunks]
        one_line_hunks = [(rows, lines) for rows, lines in hunks if len(rows) == len(lines) == 1]
        if len(hunks) not in HUNK_COUNT_RANGE or max(hunk_sizes) > MAX_HUNK_LINES or not one_line_hunks:
            continue
        if any_hunk and rng.random() < RANDOM_TRIGGER_PROBABILITY:
            trigger_hunk = rng.choice(one_line_hunks)
        else:
            trigger_hunk = one_line_hunks[0]
        trigger_rows, trigger_lines = trigger_hunk
        remaining_hunks = [hunk for hunk in hunks if hunk != trigger_hunk]
        yield build_next_edit_case(revision, trigger_rows.start, trigger_lines[0], remaining_hunks)
