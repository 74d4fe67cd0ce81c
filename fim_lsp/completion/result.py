"""The output of the completion pipeline."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from fim_lsp.completion.context import Trigger
from fim_lsp.completion.postprocess.confidence import TruncationCandidate
from fim_lsp.completion.postprocess.replace_range import InlineCompletion
from fim_lsp.engine.protocol import GenerationRequest, RequestStats


class EmptyReason(StrEnum):
    """Why a request has no completion."""

    EXCLUDED_FILE = "excluded_file"
    CURSOR_IN_SECRET = "cursor_in_secret"
    CURSOR_BEFORE_WORD = "cursor_before_word"
    # The `comments` setting is off.
    CURSOR_IN_COMMENT = "cursor_in_comment"
    LOW_CONFIDENCE = "low_confidence"
    # `max_tokens` or `max_model_len` was reached before any usable text.
    TOKEN_LIMIT = "token_limit"
    # The output starts with the redaction placeholder.
    REDACTION_PLACEHOLDER = "redaction_placeholder"
    # The output is empty, or repeats the text after the cursor.
    NOTHING_TO_INSERT = "nothing_to_insert"
    ABORTED = "aborted"
    # The user has dismissed or deleted the same completion.
    REJECTED_BEFORE = "rejected_before"
    # The completion would change the text of the item that is selected in the editor's completion menu.
    CONFLICTS_WITH_MENU_ITEM = "conflicts_with_menu_item"


class CompletionStats(msgspec.Struct):
    """Statistics of one completion request. They hold no user text, so they can be logged."""

    trigger: Trigger
    is_cache_hit: bool = False
    # The elapsed time of each stage that ran, in order.
    stage_ms: dict[str, float] = {}
    # The first is for the main completion, and the others are for alternatives.
    engine_requests: list[RequestStats] = []

    @contextmanager
    def measure_stage(self, stage_name: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.stage_ms[stage_name] = round((time.perf_counter() - start_time) * 1000, 2)


@dataclass(frozen=True)
class CompletionResult:
    stats: CompletionStats
    # Best first.
    completions: Sequence[InlineCompletion] = ()
    # Set if and only if `completions` is empty.
    empty_reason: EmptyReason | None = None
    # Holds the prompt. None if the engine was not used.
    request: GenerationRequest | None = None
    # The truncations that an automatic request chose from.
    truncation_candidates: Sequence[TruncationCandidate] = ()

    @property
    def completion(self) -> InlineCompletion | None:
        """The best completion."""
        return self.completions[0] if self.completions else None

    def get_diagnostics(self) -> dict[str, object]:
        """Return `empty_reason` and `stats` as JSON values. They hold no user text."""
        return {"empty_reason": self.empty_reason, "stats": msgspec.to_builtins(self.stats)}
