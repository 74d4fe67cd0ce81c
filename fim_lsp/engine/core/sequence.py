"""One request's next-token predictions: from the cache, or else through a ForwardRequest."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fim_lsp.engine.backends.interface import TokenLogprobs
from fim_lsp.engine.core.kv_cache_manager import KVCacheManager
from fim_lsp.engine.decoding.interface import StepGenerator
from fim_lsp.engine.protocol import RequestStats

# A fallback prompt is used only if it saves more than this many prefill chunks.
FALLBACK_THRESHOLD_CHUNKS = 2


@dataclass(eq=False)
class ForwardRequest:
    """Asks for the prediction after `tokens`. It is yielded again until a step has computed that."""

    sequence: "SequenceRunner"
    tokens: list[int]
    # Tokens that are known to follow, as in scoring and token healing. The predictions after them are cached.
    lookahead_tokens: list[int] = field(default_factory=list)
    # Speculative tokens, which share the batch's draft budget. A request has these or `lookahead_tokens`.
    draft_tokens: list[int] = field(default_factory=list)
    # Set by the step that runs `draft_tokens`: the predictions after `tokens` and after each one that it ran.
    draft_predictions: list[TokenLogprobs] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class SequenceRunner:
    """The LogprobsProvider for a local model. It sees only the cached prompts of `client_id`."""

    kv_cache_manager: KVCacheManager
    client_id: object = None
    skip_prefix_cache_write: bool = False
    stats: RequestStats = field(default_factory=RequestStats)

    @property
    def max_model_len(self) -> int:
        return self.kv_cache_manager.model_runner.max_model_len

    def select_prompt(self, prompts: Iterable[list[int]]) -> list[int]:
        """Return the first of `prompts`, unless a later one saves more than FALLBACK_THRESHOLD_CHUNKS of prefill."""
        threshold_token_count = FALLBACK_THRESHOLD_CHUNKS * self.kv_cache_manager.model_runner.prefill_chunk_size
        remaining_prompts = iter(prompts)
        selected_prompt = next(remaining_prompts)
        uncached_token_count = self.count_uncached_tokens(selected_prompt)
        while uncached_token_count > threshold_token_count:
            fallback_prompt = next(remaining_prompts, None)
            if not fallback_prompt:
                break
            fallback_uncached_count = self.count_uncached_tokens(fallback_prompt)
            if fallback_uncached_count + threshold_token_count < uncached_token_count:
                selected_prompt = fallback_prompt
                uncached_token_count = fallback_uncached_count
                self.stats.used_fallback_prompt = True
        self.stats.cached_token_count = len(selected_prompt) - uncached_token_count
        return selected_prompt

    def get_cached_prompts(self) -> list[list[int]]:
        prompts = self.kv_cache_manager.prefix_cache.get_client_prompts(self.client_id)
        return [prompt.tokens for prompt in prompts if prompt.host_blocks]

    def count_uncached_tokens(self, tokens: list[int]) -> int:
        _, cached_length = self.kv_cache_manager.prefix_cache.find_longest_prefix(self.client_id, tokens)
        return len(tokens) - cached_length

    def predict_next_token(
        self, tokens: list[int], lookahead_tokens: list[int], allowed_token_ids: object = None
    ) -> StepGenerator[TokenLogprobs]:
        """`allowed_token_ids` is ignored, because a local model returns the logprobs of all tokens."""
        predictions = yield from self._await_predictions(ForwardRequest(self, tokens, lookahead_tokens))
        return predictions[0]

    def predict_with_draft(self, tokens: list[int], draft_tokens: list[int]) -> StepGenerator[list[TokenLogprobs]]:
        return self._await_predictions(ForwardRequest(self, tokens, draft_tokens=draft_tokens))

    def _await_predictions(self, request: ForwardRequest) -> StepGenerator[list[TokenLogprobs]]:
        while not request.draft_predictions:
            if prediction := self.kv_cache_manager.find_prediction(self.client_id, request.tokens):
                return [prediction]
            yield [request]
        return request.draft_predictions
