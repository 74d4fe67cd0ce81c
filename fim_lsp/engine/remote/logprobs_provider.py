"""The LogprobsProvider for a server. It returns only the top logprobs, so all other tokens get -inf."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fim_lsp.engine.backends.interface import Logprobs, TokenLogprobs
from fim_lsp.engine.decoding.interface import StepGenerator
from fim_lsp.engine.protocol import RequestStats
from fim_lsp.engine.remote.api import RemoteRequest, RemoteToken
from fim_lsp.engine.remote.chunked_stream import ChunkedCompletionStream

# The `max_tokens` of one streamed request starts at the first value, and grows with the output to the second.
INITIAL_CHUNK_TOKEN_COUNT = 6
MAX_CHUNK_TOKEN_COUNT = 48
# The limit on `logprob_token_ids` in vLLM 0.26 to 0.32. The lowest ids are sent, as those are the common tokens.
MAX_RANKED_TOKEN_COUNT = 128
# Some servers send nothing until a character is complete, which can take this many tokens.
MAX_TOKENS_PER_CHARACTER = 4
# A token that is not in the top logprobs is assumed to be at least this far below the lowest of them, in nats.
UNLISTED_LOGPROB_MARGIN = 1.0


class RemoteLogprobsProvider:
    """Serves one request. Whenever it yields, the caller must await `fetch_pending_token`."""

    def __init__(self, stream: ChunkedCompletionStream, max_tokens: int) -> None:
        self._stream = stream
        self._max_tokens = max_tokens
        self.max_model_len = stream.model.max_model_len
        self.stats = RequestStats()
        self._generated_token_count = 0
        self._pending_request = RemoteRequest((), max_tokens=0)
        self._fetched_token: RemoteToken | None = None

    def select_prompt(self, prompts: Iterable[list[int]]) -> list[int]:
        """Return the first of `prompts`, because the content of the server's prefix cache is unknown."""
        return next(iter(prompts))

    def get_cached_prompts(self) -> list[list[int]]:
        return []

    async def fetch_pending_token(self) -> None:
        self._fetched_token = await self._stream.fetch_next_token(self._pending_request)

    def predict_next_token(
        self, tokens: list[int], lookahead_tokens: list[int], allowed_token_ids: NDArray[np.int64] | None = None
    ) -> StepGenerator[TokenLogprobs]:
        prompt_tokens = tuple(tokens)
        if allowed_token_ids is None:
            chunk_token_count = self._compute_chunk_token_count()
            self._generated_token_count += 1
        else:
            # Token healing seldom continues with the argmax token, so further tokens would be wasted.
            chunk_token_count = 1

        token = self._stream.token_cache.get(prompt_tokens)
        if token is None:
            token = yield from self._request_token(prompt_tokens, chunk_token_count)
        if token is None:
            token = yield from self._request_token(prompt_tokens, MAX_TOKENS_PER_CHARACTER)
        if token is None:
            token = RemoteToken(self._stream.end_token_id)
        logprob_by_token_id = {token.token_id: token.logprob} | token.top_logprobs

        if allowed_token_ids is not None:
            # In token healing, the lookahead is the tokenization of the typed text.
            typed_token_id = lookahead_tokens[0]
            listed_token_ids = list(logprob_by_token_id)
            if typed_token_id not in listed_token_ids and not np.isin(allowed_token_ids, listed_token_ids).any():
                max_logprob = min(logprob_by_token_id.values()) - UNLISTED_LOGPROB_MARGIN
                token_ids = [typed_token_id, *np.sort(allowed_token_ids)[: MAX_RANKED_TOKEN_COUNT - 1].tolist()]
                ranked_logprobs = yield from self._rank_tokens(prompt_tokens, token_ids, max_logprob)
                # This also updates the entry in `token_cache`.
                token.top_logprobs |= ranked_logprobs
                # If the server ranked none, the typed text keeps its own tokenization.
                logprob_by_token_id |= ranked_logprobs or {typed_token_id: max_logprob}

        return TokenLogprobs(
            token.token_id, math.exp(token.logprob), lambda: self._build_dense_logprobs(logprob_by_token_id)
        )

    def predict_with_draft(self, tokens: list[int], draft_tokens: list[int]) -> StepGenerator[list[TokenLogprobs]]:
        """`draft_tokens` is ignored, because no server returns the logprobs after draft tokens."""
        prediction = yield from self.predict_next_token(tokens, [])
        return [prediction]

    def _compute_chunk_token_count(self) -> int:
        remaining_token_count = self._max_tokens - self._generated_token_count
        token_count = min(INITIAL_CHUNK_TOKEN_COUNT + self._generated_token_count, MAX_CHUNK_TOKEN_COUNT)
        return max(1, min(token_count, remaining_token_count))

    def _rank_tokens(
        self, prompt_tokens: tuple[int, ...], token_ids: list[int], max_logprob: float
    ) -> StepGenerator[dict[int, float]]:
        """Return logprobs for `token_ids`, shifted down so that none exceeds `max_logprob`.

        The shift is needed because a logit bias preserves their differences, but not their absolute values.
        """
        if not self._stream.api.supports_allowed_token_ids:
            return {}
        unique_token_ids = tuple(dict.fromkeys(token_ids))
        token = yield from self._request_token(prompt_tokens, 1, unique_token_ids)
        if token is None:
            return {}
        listed_logprobs = {token.token_id: token.logprob} | token.top_logprobs
        logprobs = {token_id: logprob for token_id, logprob in listed_logprobs.items() if token_id in token_ids}
        shift = min(0.0, max_logprob - max(logprobs.values(), default=0.0))
        return {token_id: logprob + shift for token_id, logprob in logprobs.items()}

    def _request_token(
        self, prompt_tokens: tuple[int, ...], max_tokens: int, allowed_token_ids: tuple[int, ...] = ()
    ) -> StepGenerator[RemoteToken | None]:
        max_tokens = min(max_tokens, self.max_model_len - len(prompt_tokens) - 1)
        self._pending_request = RemoteRequest(prompt_tokens, max_tokens, allowed_token_ids)
        yield None
        return self._fetched_token

    def _build_dense_logprobs(self, logprob_by_token_id: dict[int, float]) -> Logprobs:
        logprobs = np.full(self._stream.end_token_id + 1, -math.inf, np.float32)
        logprobs[list(logprob_by_token_id)] = list(logprob_by_token_id.values())
        return logprobs
