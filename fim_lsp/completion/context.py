"""The input of the completion pipeline."""

from dataclasses import dataclass
from enum import StrEnum


class Trigger(StrEnum):
    # The user requested a completion explicitly, so the completion cache and the confidence threshold are bypassed.
    INVOKED = "invoked"
    AUTOMATIC = "automatic"
    # An automatic request that a prefetch follows. The engine may use a fallback prompt, since the prefetch prefills
    # the full one.
    AUTOMATIC_WITH_PREFETCH = "automatic_with_prefetch"
    # A speculative automatic request. The user is not waiting for its result.
    PREFETCH = "prefetch"

    @property
    def allows_fallback_prompt(self) -> bool:
        return self in (Trigger.AUTOMATIC_WITH_PREFETCH, Trigger.PREFETCH)


@dataclass(frozen=True)
class CompletionContext:
    # The whole document before and after the cursor, with LF line endings.
    text_before: str
    text_after: str
    trigger: Trigger = Trigger.AUTOMATIC
    # The limit for an invoked request, including its alternatives. Other requests have at most one completion.
    max_completion_count: int = 1
