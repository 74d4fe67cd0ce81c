"""Owns the slots of the KV cache: one contiguous sequence, and a scratch region for each branch that forks from it.

The sequence is the prefix cache's active prompt. KV entries depend only on the tokens before them, so a region is
valid whenever the sequence starts with the tokens that the region forked from.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from fim_lsp.engine.backends.forward_batch import BRANCH_SLOT_COUNT
from fim_lsp.engine.backends.interface import TokenLogprobs
from fim_lsp.engine.core.prefix_cache import CachedPrompt, PrefixCache, get_common_prefix_length

# How many predictions of earlier steps a region keeps. Each is as large as the vocabulary.
MAX_REGION_PREDICTIONS = 4
# A larger batch with branches fits no CUDA graph, and is no faster than its parts on a CPU.
MAX_BRANCH_BATCH_TOKEN_COUNT = 64


@dataclass(eq=False)
class ScratchRegion:
    first_slot: int
    # All the tokens of the branch. The region holds the KV entries of those from `prefix_length` on.
    prompt: CachedPrompt = field(default_factory=lambda: CachedPrompt(client_id=None))
    prefix_length: int = 0
    # Only these requests extend the region. A later one uses the sequence, which the prefix cache can keep.
    owners: set[object] = field(default_factory=set)


class KVCacheManager:
    def __init__(self, prefix_cache: PrefixCache) -> None:
        self.prefix_cache = prefix_cache
        self.model_runner = prefix_cache.model_runner
        self.max_branch_batch_token_count = min(self.model_runner.max_batch_token_count, MAX_BRANCH_BATCH_TOKEN_COUNT)
        # The least recently used first.
        self._regions = [
            ScratchRegion(self.model_runner.max_model_len + index * BRANCH_SLOT_COUNT)
            for index in range(self.model_runner.max_branch_count)
        ]

    def find_prediction(self, client_id: object, tokens: list[int]) -> TokenLogprobs | None:
        """Return the cached prediction after `tokens`, from any prompt or branch of `client_id`."""
        length = len(tokens)
        branches = [region.prompt for region in self._regions if region.prompt.client_id is client_id]
        for prompt in (*self.prefix_cache.get_client_prompts(client_id), *branches):
            if length in prompt.predictions and prompt.tokens[:length] == tokens:
                return prompt.predictions[length]
        return None

    def get_sequence_tokens(self, client_id: object) -> list[int]:
        """Return the tokens in the sequence slots, or none if they belong to another client."""
        prompt = self.prefix_cache.active_prompt
        return prompt.tokens if prompt.client_id is client_id else []

    def find_region(self, owner: object, tokens: list[int], sequence_tokens: list[int]) -> ScratchRegion | None:
        """Return the valid region of `owner` that has slots for `tokens`, and more of them than the sequence has."""
        best_region = None
        # The last token must be in the forward pass even if it is cached, to get its logits.
        context_tokens = tokens[:-1]
        owned_regions = [region for region in self._regions if owner in region.owners]
        best_length = get_common_prefix_length(sequence_tokens, context_tokens) if owned_regions else 0
        for region in owned_regions:
            cached_length = get_common_prefix_length(region.prompt.tokens, context_tokens)
            is_valid = get_common_prefix_length(region.prompt.tokens, sequence_tokens) >= region.prefix_length
            fits_in_region = len(tokens) - region.prefix_length <= BRANCH_SLOT_COUNT
            fits_in_batch = len(tokens) - cached_length <= self.max_branch_batch_token_count
            if is_valid and fits_in_region and fits_in_batch and cached_length > max(best_length, region.prefix_length):
                best_region = region
                best_length = cached_length
        return best_region

    def allocate_region(
        self, client_id: object, prefix_tokens: list[int], reserved_regions: Collection[ScratchRegion | None]
    ) -> ScratchRegion | None:
        """Return an empty region that forks from the sequence after `prefix_tokens`, or None if all are reserved."""
        region = next((region for region in self._regions if region not in reserved_regions), None)
        if region:
            region.prompt = CachedPrompt(client_id, prefix_tokens)
            region.prefix_length = len(prefix_tokens)
            region.owners = set()
        return region

    def truncate_region(self, region: ScratchRegion, length: int) -> None:
        """Prepare `region` for a step that writes from position `length`, and mark it as recently used."""
        del region.prompt.tokens[length:]
        predictions = [item for item in region.prompt.predictions.items() if item[0] <= length]
        region.prompt.predictions = dict(predictions[-MAX_REGION_PREDICTIONS:])
        self._regions.remove(region)
        self._regions.append(region)

    def release_client(self, client_id: object) -> None:
        """Drop all the prompts and branches of `client_id`."""
        self.prefix_cache.release_client(client_id)
        self._regions = [
            ScratchRegion(region.first_slot) if region.prompt.client_id is client_id else region
            for region in self._regions
        ]
