"""What the decode generators need from a model, and what they yield to their driver."""

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fim_lsp.engine.backends.interface import TokenLogprobs
from fim_lsp.engine.protocol import EngineOutput, FinishEvent, RequestStats, TextDelta

if TYPE_CHECKING:
    from fim_lsp.engine.core.sequence import ForwardRequest

Result = TypeVar("Result")

# A generator yields this before each forward pass. Its driver may stop there, or run another request.
# The driver executes a list before it resumes the generator. With None, the model computes the step by other means.
PendingStep = list["ForwardRequest"] | None
StepGenerator = Generator[PendingStep, None, Result]
EngineOutputStream = Generator[EngineOutput | PendingStep, None, None]
GenerationStream = Generator[TextDelta | FinishEvent | PendingStep, None, None]


class LogprobsProvider(Protocol):
    """One request's access to a local or remote model."""

    @property
    def max_model_len(self) -> int: ...

    @property
    def stats(self) -> RequestStats: ...

    def select_prompt(self, prompts: Iterable[list[int]]) -> list[int]:
        """Return the first of `prompts`, unless a later one saves enough prefill."""

    def get_cached_prompts(self) -> list[list[int]]:
        """Return the other prompts that draft tokens may be looked up in."""

    def predict_next_token(
        self, tokens: list[int], lookahead_tokens: list[int], allowed_token_ids: NDArray[np.int64] | None = None
    ) -> StepGenerator[TokenLogprobs]:
        """Return the distribution after `tokens`, which may omit improbable tokens.

        The caller's next calls extend `tokens` with `lookahead_tokens`, so one forward pass may serve them all.
        With `allowed_token_ids`, the distribution includes one of those or the first of `lookahead_tokens`.
        """

    def predict_with_draft(self, tokens: list[int], draft_tokens: list[int]) -> StepGenerator[list[TokenLogprobs]]:
        """Return the distribution after `tokens`, and after each of as many `draft_tokens` as the step had room for."""
