"""The next-edit pipeline: propose candidates, score the best few with the model, and filter by probability."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from fim_lsp.common.bounded_cache import BoundedCache
from fim_lsp.common.task_scope import TaskScope
from fim_lsp.document.edit_history import EditHistory
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.engine.protocol import Engine, FinishReason, GenerationRequest, ScoreRequest, TextDelta
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from fim_lsp.next_edit.filters import is_rewrite_allowed
from fim_lsp.next_edit.prompts import build_rewrite_request, build_score_request
from fim_lsp.next_edit.proposers.line_candidates import EditCandidate, find_related_rows, find_rule_candidates
from fim_lsp.next_edit.proposers.rename_chain import build_rename_chain
from fim_lsp.next_edit.proposers.seq2seq_rewriter import (
    find_affected_blocks,
    find_rewritable_blocks,
    rewrite_documentation_block,
)
from fim_lsp.next_edit.reranker import load_reranker
from fim_lsp.next_edit.reranker_features import RerankerFeatures, extract_reranker_features
from fim_lsp.next_edit.token_rules import apply_rules, reverts_rules
from fim_lsp.next_edit.trigger_edit import TriggerEdit, are_lines_promptable

# Limits for one search. Each candidate costs about 0.1 s of model time on two cores.
MAX_CANDIDATES = 4
MAX_MODEL_REWRITES = 2
MAX_DOCUMENTATION_BLOCKS = 2
# Replaces each of the limits above when the user has selected rows.
MAX_SELECTION_CANDIDATES = 24
# By selecting rows, the user has stated that something there is outdated, so the threshold is lower.
MIN_SELECTION_PROBABILITY = 0.1
MIN_REWRITE_PROBABILITY = 0.1
# Without a reranker, no token rule confirms a line that the model wrote, so its probability is raised to this power.
MODEL_REWRITE_EXPONENT = 8
RESPONSE_CACHE_SIZE = 128


class RowSelection(NamedTuple):
    """The rows for which the user has explicitly requested an update."""

    snapshot: DocumentSnapshot
    rows: range


class NextEditEngine:
    """Suggests edits with a probability of at least `min_probability`.

    `engine` runs the code model. `seq2seq_engine`, if given, rewrites documentation in its place.
    """

    def __init__(self, engine: Engine, min_probability: float, seq2seq_engine: Engine | None = None) -> None:
        self._engine = engine
        self._min_probability = min_probability
        self._seq2seq_engine = seq2seq_engine
        # The same requests recur at each typing pause.
        self._response_cache: BoundedCache[ScoreRequest | GenerationRequest, Any] = BoundedCache(RESPONSE_CACHE_SIZE)

    async def suggest_edits(
        self, history: EditHistory, snapshots: list[DocumentSnapshot], selection: RowSelection | None = None
    ) -> list[EditSuggestion]:
        """Return the references of resolved renames in document order, then other edits by descending probability.

        No two suggestions contain the same row.
        """
        suggestions = build_rename_chain(history, snapshots, with_documentation=self._seq2seq_engine is None)
        min_probability = self._min_probability
        if selection:
            suggestions = _clip_to_selection(suggestions, selection)
            min_probability = min(min_probability, MIN_SELECTION_PROBABILITY)

        triggers = TriggerEdit.from_history(history, snapshots)
        # All candidates are in flight at once, so that the engine can batch their forward passes.
        async with TaskScope() as scope:
            candidates = self.propose_candidates(history, triggers, snapshots, selection)
            tasks = [
                scope.start_task(self._score_candidate(candidate, sibling_candidates))
                async for candidate, sibling_candidates in candidates
            ]
            scored_suggestions = await asyncio.gather(*tasks)
        scored_suggestions += await self._rewrite_documentation(triggers, snapshots, selection)

        covered_rows = {(suggestion.snapshot, row) for suggestion in suggestions for row in suggestion.rows}
        for suggestion in sorted(scored_suggestions, key=lambda suggestion: -suggestion.probability):
            rows = {(suggestion.snapshot, row) for row in suggestion.rows}
            is_allowed = _is_allowed_by_history(suggestion.snapshot, suggestion.line_pairs, history, triggers)
            if suggestion.probability >= min_probability and is_allowed and covered_rows.isdisjoint(rows):
                suggestions.append(suggestion)
                covered_rows |= rows
        return suggestions

    async def propose_candidates(
        self,
        history: EditHistory,
        triggers: list[TriggerEdit],
        snapshots: list[DocumentSnapshot],
        selection: RowSelection | None = None,
    ) -> AsyncIterator[tuple[EditCandidate, list[EditCandidate]]]:
        """Yield the candidates from token rules, then those that the model writes.

        Each comes with its siblings: all the rule candidates of the same trigger edit.
        """
        if not triggers:
            return
        searched_snapshots = [selection.snapshot] if selection else snapshots
        selected_rows = selection.rows if selection else None
        candidates_by_trigger = {
            trigger: [
                candidate
                for snapshot in searched_snapshots
                for candidate in find_rule_candidates(trigger, snapshot, selected_rows)
            ]
            for trigger in triggers
        }
        # `triggers` is ordered newest first.
        ranked_candidates = [
            candidate
            for trigger in triggers
            for candidate in sorted(candidates_by_trigger[trigger], key=lambda candidate: -candidate.heuristic_score)
        ]
        covered_rows: set[tuple[DocumentSnapshot, int]] = set()

        def is_eligible(candidate: EditCandidate) -> bool:
            if (candidate.snapshot, candidate.row) in covered_rows:
                return False
            if self._seq2seq_engine and candidate.text_kind == "prose":
                return False
            line_pairs = set(zip(candidate.snapshot.lines[candidate.row :], candidate.new_lines, strict=False))
            return _is_allowed_by_history(candidate.snapshot, line_pairs, history, triggers)

        remaining_count = MAX_SELECTION_CANDIDATES if selection else MAX_CANDIDATES
        for candidate in ranked_candidates:
            if remaining_count > 0 and is_eligible(candidate):
                candidate_rows = range(candidate.row, candidate.row + len(candidate.new_lines))
                covered_rows.update((candidate.snapshot, row) for row in candidate_rows)
                remaining_count -= 1
                yield candidate, candidates_by_trigger[candidate.trigger]

        trigger = triggers[0]
        snapshot = selection.snapshot if selection else trigger.snapshot
        if trigger.is_resolved_rename or not trigger.can_propagate_to(snapshot):
            return
        uncovered_rows = [
            row
            for row in selected_rows or find_related_rows(trigger, snapshot)
            if (snapshot, row) not in covered_rows and snapshot.lines[row].strip()
        ]
        rewrite_count = remaining_count if selection else min(MAX_MODEL_REWRITES, remaining_count)
        async with TaskScope() as scope:
            tasks = [
                scope.start_task(self._propose_model_rewrite(trigger, snapshot, row, is_selected=bool(selection)))
                for row in uncovered_rows[:rewrite_count]
            ]
            rewrites = await asyncio.gather(*tasks)
        for rewrite in rewrites:
            if rewrite and is_eligible(rewrite):
                yield rewrite, candidates_by_trigger[trigger]

    async def compute_features(
        self, candidate: EditCandidate, sibling_candidates: list[EditCandidate]
    ) -> RerankerFeatures | None:
        """Return the reranker's features for `candidate`, or None if the engine aborted the score request."""
        request = build_score_request(candidate)
        scores = self._response_cache.get(request) or await self._engine.score_continuations(request)
        if len(scores) < len(request.continuations):
            return None
        self._response_cache[request] = scores
        return extract_reranker_features(candidate, sibling_candidates, scores)

    async def _score_candidate(
        self, candidate: EditCandidate, sibling_candidates: list[EditCandidate]
    ) -> EditSuggestion:
        probability = await self._estimate_probability(candidate, sibling_candidates)
        return EditSuggestion(candidate.snapshot, dict(enumerate(candidate.new_lines, candidate.row)), probability)

    async def _estimate_probability(self, candidate: EditCandidate, sibling_candidates: list[EditCandidate]) -> float:
        """Use the model's reranker if there is one. Otherwise the model's own rewrite must equal `candidate`."""
        status = await self._engine.wait_until_ready()
        if status.can_score and (reranker := load_reranker(status.model)):
            features = await self.compute_features(candidate, sibling_candidates)
            return reranker.predict_probability(features) if features else 0.0
        new_line, probability = await self._rewrite_line(candidate.trigger, candidate.snapshot, candidate.row)
        if new_line != candidate.new_lines[0]:
            return 0.0
        return probability if candidate.matches else probability**MODEL_REWRITE_EXPONENT

    async def _propose_model_rewrite(
        self, trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int, is_selected: bool
    ) -> EditCandidate | None:
        """Return the model's rewrite of line `row`, or None if it changes nothing or a filter rejects it."""
        old_line = snapshot.lines[row]
        if not are_lines_promptable(snapshot, row, old_line):
            return None
        new_line, _ = await self._rewrite_line(trigger, snapshot, row)
        if not new_line.strip() or new_line.split() == old_line.split():
            return None
        # If the token rules produce the same line, it has already been rejected as a rule candidate.
        line_from_rules, _ = apply_rules(trigger.rules, old_line)
        if new_line == line_from_rules or not is_rewrite_allowed(trigger, snapshot, row, new_line, is_selected):
            return None
        return EditCandidate(trigger, snapshot, row, (new_line,))

    async def _rewrite_line(self, trigger: TriggerEdit, snapshot: DocumentSnapshot, row: int) -> tuple[str, float]:
        """Return the model's new text for line `row` and its probability, or ("", 0.0) if generation stopped early."""
        await self._engine.wait_until_ready()
        request = build_rewrite_request(trigger, snapshot, row, MIN_REWRITE_PROBABILITY)
        outputs = self._response_cache.get(request) or [output async for output in self._engine.generate(request)]
        finish_reason = outputs[-1].reason
        if finish_reason is not FinishReason.ABORT:
            self._response_cache[request] = outputs
        deltas = [output for output in outputs if isinstance(output, TextDelta)]
        diff_line, newline, _ = "".join(delta.text for delta in deltas).partition("\n")
        if not newline or finish_reason is not FinishReason.STOP:
            return "", 0.0
        # The first character is the diff's `+`.
        return diff_line[1:].rstrip(), deltas[-1].probability

    async def _rewrite_documentation(
        self, triggers: list[TriggerEdit], snapshots: list[DocumentSnapshot], selection: RowSelection | None
    ) -> list[EditSuggestion]:
        if self._seq2seq_engine is None or not triggers:
            return []
        if selection:
            blocks = [
                block for block in find_rewritable_blocks(selection.snapshot) if {*block.rows} & {*selection.rows}
            ]
        else:
            # The edited document is searched first.
            ordered_snapshots = sorted(snapshots, key=lambda snapshot: snapshot is not triggers[0].snapshot)
            blocks = [block for snapshot in ordered_snapshots for block in find_affected_blocks(triggers[0], snapshot)]
        block_limit = MAX_SELECTION_CANDIDATES if selection else MAX_DOCUMENTATION_BLOCKS
        selected_rows = selection.rows if selection else None
        suggestions = []
        for block in blocks[:block_limit]:
            if suggestion := await rewrite_documentation_block(self._seq2seq_engine, block, triggers, selected_rows):
                suggestions.append(suggestion)
        return suggestions


def _clip_to_selection(suggestions: list[EditSuggestion], selection: RowSelection) -> list[EditSuggestion]:
    revisions = (
        {row: line for row, line in suggestion.revision.items() if row in selection.rows}
        for suggestion in suggestions
        if suggestion.snapshot is selection.snapshot
    )
    return [EditSuggestion(selection.snapshot, revision, 1.0) for revision in revisions if revision]


def _is_allowed_by_history(
    snapshot: DocumentSnapshot, line_pairs: set[tuple[str, str]], history: EditHistory, triggers: list[TriggerEdit]
) -> bool:
    """Return False if an (old line, new line) pair reverts one of `triggers`, or if `history` suppresses it."""
    if any(reverts_rules(trigger.rules, *line_pair) for line_pair in line_pairs for trigger in triggers):
        return False
    return not any(history.is_suppressed(snapshot.document_id, *line_pair) for line_pair in line_pairs)
