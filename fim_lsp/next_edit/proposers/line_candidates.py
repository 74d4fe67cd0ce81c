"""Proposes the lines that a trigger edit may have made outdated."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from rapidfuzz import process
from rapidfuzz.distance import Indel

from fim_lsp.document.snapshot import DocumentSnapshot, TextKind
from fim_lsp.next_edit.filters import filter_match
from fim_lsp.next_edit.token_rules import RuleMatch, apply_rules
from fim_lsp.next_edit.trigger_edit import MAX_LINE_CHARACTERS, TriggerEdit, are_lines_promptable, find_first_difference
from fim_lsp.syntax.literals import BRACKET_PAIRS
from fim_lsp.syntax.tree import get_keywords

# Bounds the cost in a large file. The rules are applied to the nearest lines only.
MAX_SEARCHED_LINES = 200
# Adjacent lines are grouped into one candidate, up to this count.
MAX_GROUPED_LINES = 6
# An identifier on more lines than this does not relate them. It is also the limit on similar lines.
MAX_RELATED_LINES = 12
MIN_SIMILARITY = 0.5
SIMILARITY_WEIGHT = 4
# Larger distances, and rows of other documents, count as this distance.
MAX_ROW_DISTANCE = 1000
_IDENTIFIER = re.compile(r"[^\W\d]\w{2,}")


@dataclass(frozen=True)
class EditCandidate:
    trigger: TriggerEdit
    snapshot: DocumentSnapshot
    row: int
    # These replace the same number of lines, starting at `row`.
    new_lines: tuple[str, ...]
    # The rule matches in the first line. Empty if the model wrote the candidate.
    matches: list[RuleMatch] = field(default_factory=list)

    @property
    def old_line(self) -> str:
        return self.snapshot.lines[self.row]

    @property
    def text_kind(self) -> TextKind:
        return self.snapshot.get_text_kind(self.row, find_first_difference(self.old_line, self.new_lines[0]))

    @property
    def applies_all_rules(self) -> bool:
        applied = {(match.rule.old_tokens, match.rule.new_tokens) for match in self.matches}
        return applied == {(rule.old_tokens, rule.new_tokens) for rule in self.trigger.rules}

    @property
    def heuristic_score(self) -> float:
        """Ranks the candidates before the model scores the best few. Higher is better."""
        trigger = self.trigger
        context_count = max(
            (min(3, match.left_context_count) + min(3, match.right_context_count) for match in self.matches), default=0
        )
        row_distance = min(MAX_ROW_DISTANCE, trigger.get_row_distance(self.snapshot, self.row))
        score = 0.0
        if self.applies_all_rules:
            score += 1
        if trigger.is_in_same_function(self.snapshot, self.row):
            score += 1
        if self.text_kind == trigger.text_kind:
            score += 0.5
        score += context_count / 3
        if self.snapshot is trigger.snapshot and self.row > trigger.row:
            score += 1
        score -= math.log1p(row_distance) / 5
        if _are_all_derived(self.matches):
            score -= 1.5
        return score


def find_rule_candidates(
    trigger: TriggerEdit, snapshot: DocumentSnapshot, selected_rows: range | None = None
) -> list[EditCandidate]:
    """Return, in row order, the lines of `snapshot` or of `selected_rows` to which the rules of `trigger` apply."""
    if not trigger.can_propagate_to(snapshot):
        return []
    change = trigger.change
    substrings = [rule.required_substring for rule in trigger.rules if rule.required_substring.strip()]
    if len(substrings) < len(trigger.rules):
        # An insertion has no old text, so its lines are found by the identifiers of the edited line.
        substrings += [name.lower() for name in _IDENTIFIER.findall(change.old_line) or [change.old_line.strip()]]
    expected_imbalance = _compute_delimiter_imbalance(change.old_line, change.new_line)
    searched_rows = (
        row
        for row in _order_rows_by_distance(trigger, snapshot, selected_rows)
        if any(substring in snapshot.lines[row].lower() for substring in substrings)
    )
    candidates: list[EditCandidate] = []
    for row in sorted(islice(searched_rows, MAX_SEARCHED_LINES)):
        old_line = snapshot.lines[row]
        if len(old_line) > MAX_LINE_CHARACTERS:
            continue
        match_filter = partial(filter_match, trigger, snapshot, row, bool(selected_rows))
        new_line, matches = apply_rules(trigger.rules, old_line, match_filter)
        if new_line == old_line or not are_lines_promptable(snapshot, row, old_line, new_line):
            continue
        if _compute_delimiter_imbalance(old_line, new_line) != expected_imbalance:
            continue
        if candidates and _can_extend_candidate(candidates[-1], row, matches):
            candidates[-1] = replace(candidates[-1], new_lines=(*candidates[-1].new_lines, new_line))
        else:
            candidates.append(EditCandidate(trigger, snapshot, row, (new_line,), matches))
    return candidates


def find_related_rows(trigger: TriggerEdit, snapshot: DocumentSnapshot) -> list[int]:
    """Return the rows that are similar to the edited line, or share rare identifiers with it, as its callers do.

    The most related row is first.
    """
    similar_lines = process.extract(
        trigger.change.old_line,
        snapshot.lines,
        scorer=Indel.normalized_similarity,
        processor=str.strip,
        score_cutoff=MIN_SIMILARITY,
        limit=MAX_RELATED_LINES,
    )
    weights = {row: SIMILARITY_WEIGHT * (similarity - MIN_SIMILARITY) for _, similarity, row in similar_lines}
    for name in set(_IDENTIFIER.findall(trigger.change.old_line)) - get_keywords(snapshot.language):
        pattern = re.compile(rf"\b{name}\b")
        rows = [row for row, line in enumerate(snapshot.lines) if name in line and pattern.search(line)]
        if len(rows) <= MAX_RELATED_LINES:
            for row in rows:
                weights[row] = weights.get(row, 0) + 1 / len(rows)

    def get_sort_key(row: int) -> tuple[float, int]:
        # Users edit from top to bottom, so a row below the trigger has twice the weight.
        weight = 2 * weights[row] if row > trigger.row else weights[row]
        return -weight, abs(row - trigger.row)

    related_rows = (
        row
        for row in weights
        if trigger.get_row_distance(snapshot, row) > 0 and are_lines_promptable(snapshot, row, snapshot.lines[row])
    )
    return sorted(related_rows, key=get_sort_key)


def _order_rows_by_distance(
    trigger: TriggerEdit, snapshot: DocumentSnapshot, selected_rows: range | None
) -> Iterator[int]:
    """Return the rows nearest first, without the trigger's own. In another document, they are in row order."""
    rows = selected_rows or range(len(snapshot.lines))
    if snapshot is not trigger.snapshot:
        return iter(rows)
    return (row for row in sorted(rows, key=lambda row: abs(row - trigger.row)) if row != trigger.row)


def _compute_delimiter_imbalance(old_line: str, new_line: str) -> list[int]:
    """Return the net number of brackets of each type that the change opens, and the parity of the quotes it adds.

    If the trigger wraps an expression and only one of its rules applies, the result differs from the trigger's.
    """

    def count_added(character: str) -> int:
        return new_line.count(character) - old_line.count(character)

    bracket_imbalance = [count_added(pair[0]) - count_added(pair[1]) for pair in BRACKET_PAIRS]
    return bracket_imbalance + [count_added(quote) % 2 for quote in '"`']


def _can_extend_candidate(candidate: EditCandidate, row: int, matches: list[RuleMatch]) -> bool:
    line_count = len(candidate.new_lines)
    return (
        row == candidate.row + line_count
        and line_count < MAX_GROUPED_LINES
        and _are_all_derived(candidate.matches) == _are_all_derived(matches)
    )


def _are_all_derived(matches: list[RuleMatch]) -> bool:
    return all(match.is_derived for match in matches)
