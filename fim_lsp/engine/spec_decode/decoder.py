"""Speculative decoding: propose a draft, run it in one forward pass, and verify it."""

from collections import deque

from fim_lsp.engine.backends.interface import TokenLogprobs
from fim_lsp.engine.decoding.interface import LogprobsProvider, StepGenerator
from fim_lsp.engine.spec_decode.proposer import Proposer
from fim_lsp.engine.spec_decode.verifier import verify_greedy


class SpeculativeDecoder:
    def __init__(self, provider: LogprobsProvider, proposer: Proposer) -> None:
        self._provider = provider
        self._proposer = proposer
        self._verified_predictions: deque[TokenLogprobs] = deque()

    def predict_next_token(self, tokens: list[int]) -> StepGenerator[TokenLogprobs]:
        """Return the prediction after `tokens`, which must extend the previous call's by the token that it returned."""
        if not self._verified_predictions:
            draft_tokens = self._proposer.propose(tokens)
            predictions = yield from self._provider.predict_with_draft(tokens, draft_tokens)
            self._verified_predictions.extend(verify_greedy(draft_tokens, predictions))
            self._provider.stats.draft_token_count += len(predictions) - 1
            self._provider.stats.accepted_draft_token_count += len(self._verified_predictions) - 1
        return self._verified_predictions.popleft()
