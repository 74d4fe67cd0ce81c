"""Counts shown and accepted completions. Accepts are inferred from the edits, so they count alike in every editor."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from os.path import commonprefix

from fim_lsp.common.errors import UserError
from fim_lsp.common.warn_once import WarningDeduplicator
from fim_lsp.document.open_document import OpenDocument
from fim_lsp.document.range_edit import RangeEdit
from fim_lsp.document.shown_completions import ShownCompletions
from fim_lsp.lsp import statistics_store

FLUSH_DELAY_SECONDS = 5
MIN_ACCEPT_LENGTH = 2


@dataclass
class _CompletionUsage:
    buffer: OpenDocument
    completions: ShownCompletions
    is_counted: bool
    # The longest prefix of a completed text that the document has ever contained, so that a redo is not counted.
    matched_length: int = 0
    is_accepted: bool = False

    def advance_match(self) -> int:
        """Update `matched_length` from the document, and return its increase."""
        row_count = max(text.count("\n") for text in self.completions.texts) + 1
        document_text = self.buffer.document.get_lines(self.completions.row, row_count)
        offset = self.matched_length
        # `commonprefix` scans only the text after `offset`, because a line can be megabytes long.
        increases = [
            len(commonprefix([document_text[offset:], text[offset:]]))
            for text in self.completions.texts
            if document_text.startswith(text[:offset])
        ]
        increase = max(increases, default=0)
        self.matched_length += increase
        return increase


class UsageTracker:
    def __init__(self, on_warning: Callable[[str], None]) -> None:
        self._warnings = WarningDeduplicator(on_warning)
        self._shown: _CompletionUsage | None = None
        self._pending_counts: Counter[statistics_store.CounterKey] = Counter()

    def record_shown(
        self,
        buffer: OpenDocument,
        completions: ShownCompletions,
        start_column: int,
        latency_ms: float,
        *,
        is_counted: bool,
    ) -> bool:
        """Return whether `completions` are new, as opposed to the remainder of ones that the user is typing through.

        `start_column` is the first column that any of them replaces.
        """
        previous = self._shown
        if previous and previous.buffer is buffer:
            remainders = previous.completions.get_texts_from_row(completions.row)
            if set(remainders).issuperset(completions.texts):
                return False
        shown = _CompletionUsage(buffer, completions, is_counted, matched_length=start_column)
        shown.advance_match()
        self._shown = shown
        latency_counter = statistics_store.get_latency_counter_name(latency_ms)
        self._add_counts(shown, {statistics_store.SHOWN: 1, latency_counter: 1})
        return True

    def record_edits(self, buffer: OpenDocument, edits: list[RangeEdit | None]) -> bool:
        """Return whether `edits` are an accept: they insert more of the shown completion than one keystroke can."""
        shown = self._shown
        if shown is None or shown.buffer is not buffer:
            return False
        inserted_length = sum(
            len(edit.inserted_text) - len(edit.removed_text)
            for edit in edits
            if edit and not edit.is_inserted_text_typed
        )
        accepted_length = min(shown.advance_match(), inserted_length)
        if accepted_length < MIN_ACCEPT_LENGTH:
            return False
        accept_count = 0 if shown.is_accepted else 1
        self._add_counts(shown, {statistics_store.ACCEPTED: accept_count, statistics_store.CHARACTERS: accepted_length})
        shown.is_accepted = True
        return True

    def clear_shown_completion(self) -> None:
        self._shown = None

    def flush_counts(self) -> None:
        """Write the pending counts at exit. Errors are ignored, because the client is no longer connected."""
        with suppress(UserError):
            if self._pending_counts:
                statistics_store.add_counts(self._pending_counts)

    def _add_counts(self, shown: _CompletionUsage, counts: dict[str, int]) -> None:
        if not shown.is_counted:
            return
        if not self._pending_counts:
            asyncio.get_running_loop().call_later(FLUSH_DELAY_SECONDS, self._flush_in_background)
        for name, count in counts.items():
            self._pending_counts[statistics_store.make_key_for_today(shown.buffer.language, name)] += count

    def _flush_in_background(self) -> None:
        counts = self._pending_counts
        self._pending_counts = Counter()
        future = asyncio.get_running_loop().run_in_executor(None, statistics_store.add_counts, counts)
        future.add_done_callback(self._report_first_error)

    def _report_first_error(self, future: asyncio.Future[None]) -> None:
        if error := future.exception():
            self._warnings.warn_once(str(error), key="statistics")
