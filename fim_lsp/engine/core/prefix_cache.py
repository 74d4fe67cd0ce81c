"""The prefix cache.

One prompt is active in the model runner's KV cache. The KV blocks of others are offloaded to host memory, within a
byte budget, and evicted in least recently used order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from fim_lsp.engine.backends.interface import KV_BLOCK_SIZE, HostKVBlock, ModelRunner, TokenLogprobs

# Every keystroke within a word needs the prediction at the start of that word, so recent predictions are cached.
MAX_CACHED_PREDICTIONS = 32
# A new prompt that discards more than this fraction of a cached one gets a cache entry of its own.
# Otherwise it counts as the same prompt with a different ending, and replaces it.
MAX_DISCARDED_FRACTION = 0.25


@dataclass(eq=False)
class CachedPrompt:
    client_id: object
    tokens: list[int] = field(default_factory=list)
    # Keyed by the number of tokens before the predicted one.
    predictions: dict[int, TokenLogprobs] = field(default_factory=dict)
    # Host copies of its first KV blocks. Prompts with a common prefix share these objects.
    host_blocks: list[HostKVBlock] = field(default_factory=list)
    # Do not offload its KV blocks when another prompt becomes active.
    skip_prefix_cache_write: bool = False

    def append_tokens(self, tokens: Sequence[int], predictions: list[TokenLogprobs]) -> None:
        """Record a forward pass over `tokens`. `predictions` follow the last of them, one each."""
        self.tokens += tokens
        self.predictions.update(enumerate(predictions, len(self.tokens) - len(predictions) + 1))

    def needs_own_entry(self, shared_length: int) -> bool:
        """Whether to keep this prompt cached beside a new one that shares its first `shared_length` tokens."""
        return len(self.tokens) - shared_length > MAX_DISCARDED_FRACTION * len(self.tokens)


class PrefixCache:
    def __init__(self, model_runner: ModelRunner, budget_bytes: int = 0) -> None:
        self.model_runner = model_runner
        self._budget_bytes = budget_bytes
        self.active_prompt = CachedPrompt(client_id=None)
        # The most recently used first.
        self._offloaded_prompts: list[CachedPrompt] = []

    def get_client_prompts(self, client_id: object) -> list[CachedPrompt]:
        return [prompt for prompt in (self.active_prompt, *self._offloaded_prompts) if prompt.client_id is client_id]

    def find_longest_prefix(self, client_id: object, tokens: list[int]) -> tuple[CachedPrompt, int]:
        """Return the client's prompt that shares the longest prefix with `tokens`, and that prefix's length."""
        matches = [
            (prompt, get_common_prefix_length(prompt.tokens, tokens)) for prompt in self.get_client_prompts(client_id)
        ]
        return max(matches, key=lambda match: match[1], default=(CachedPrompt(client_id), 0))

    def activate_prefix(
        self, client_id: object, tokens: list[int], *, skip_prefix_cache_write: bool = False
    ) -> CachedPrompt:
        """Put the longest cached prefix of `tokens` in the model runner's KV cache, and return it."""
        source, prefix_length = self.find_longest_prefix(client_id, tokens)
        # Copied first, because offloading may clear `source.predictions`.
        predictions = [
            (position, prediction) for position, prediction in source.predictions.items() if position <= prefix_length
        ]

        previous = self.active_prompt
        reused_length = prefix_length if source is previous else 0
        if self._budget_bytes and not previous.skip_prefix_cache_write and previous.needs_own_entry(reused_length):
            self._offload_active_prompt()

        if source is not previous and prefix_length:
            for block_index, block in enumerate(source.host_blocks[: math.ceil(prefix_length / KV_BLOCK_SIZE)]):
                self.model_runner.restore_kv_block(block_index, block)
            if not source.needs_own_entry(prefix_length):
                self._offloaded_prompts.remove(source)

        while _count_host_bytes(self._offloaded_prompts) > self._budget_bytes:
            self._offloaded_prompts.pop()

        self.active_prompt = CachedPrompt(
            client_id,
            tokens[:prefix_length],
            predictions=dict(predictions[-MAX_CACHED_PREDICTIONS:]),
            # A partial last block is about to change, so its host copy is not shared.
            host_blocks=source.host_blocks[: prefix_length // KV_BLOCK_SIZE],
            skip_prefix_cache_write=skip_prefix_cache_write,
        )
        return self.active_prompt

    def _offload_active_prompt(self) -> None:
        prompt = self.active_prompt
        block_count = math.ceil(len(prompt.tokens) / KV_BLOCK_SIZE)
        for block_index in range(len(prompt.host_blocks), block_count):
            prompt.host_blocks.append(self.model_runner.save_kv_block(block_index))
        if _count_host_bytes([prompt]) > self._budget_bytes:
            return
        # Only the newest offloaded prompt keeps its predictions. It needs them because a fallback prompt and
        # the full prompt alternate at every keystroke.
        if self._offloaded_prompts:
            self._offloaded_prompts[0].predictions.clear()
        self._offloaded_prompts.insert(0, prompt)

    def release_client(self, client_id: object) -> None:
        """Drop all the prompts of `client_id`."""
        self._offloaded_prompts = [prompt for prompt in self._offloaded_prompts if prompt.client_id is not client_id]
        if self.active_prompt.client_id is client_id:
            self.active_prompt = CachedPrompt(client_id=None)


def _count_host_bytes(prompts: list[CachedPrompt]) -> int:
    """Return the size of the host blocks of `prompts`. A shared block counts once."""
    size_by_array_id = {
        id(array): array.nbytes for prompt in prompts for block in prompt.host_blocks for array in block
    }
    return sum(size_by_array_id.values())


def get_common_prefix_length(first: list[int], second: list[int]) -> int:
    """A binary search, because comparing list slices is much faster than a Python loop over their items."""
    low = 0
    high = min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
