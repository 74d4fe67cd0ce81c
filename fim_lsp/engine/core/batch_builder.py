"""Lays out the ForwardRequests of one client in one forward pass.

One request extends the sequence, and the others extend branches. A request that does not fit waits for a later step.
"""

import math
from dataclasses import dataclass

from fim_lsp.engine.backends.forward_batch import BRANCH_SLOT_COUNT, Branch, Segment
from fim_lsp.engine.core.kv_cache_manager import ScratchRegion
from fim_lsp.engine.core.prefix_cache import CachedPrompt, get_common_prefix_length
from fim_lsp.engine.core.sequence import ForwardRequest

# The cost of a forward pass rises once for this many tokens.
TOKEN_TILE_SIZE = 4
# A segment computes up to this many more outputs to serve a request that ends inside it.
MAX_EXTRA_OUTPUT_COUNT = 3


@dataclass
class ScheduledSegment:
    # The first one is the request that the segment was made for. The others share its predictions.
    requests: list[ForwardRequest]
    # What is cached before the segment: the active prompt, or that of `region`.
    prompt: CachedPrompt
    # The tokens of `prompt`, then those of the segment, without the draft.
    tokens: list[int]
    # The number of outputs, without those of the draft.
    output_count: int
    region: ScratchRegion | None = None
    max_draft_length: int = 0
    draft_length: int = 0

    @property
    def uncached_token_count(self) -> int:
        return len(self.tokens) - len(self.prompt.tokens)

    def to_segment(self) -> Segment:
        start_position = len(self.prompt.tokens)
        token_ids = self.tokens[start_position:] + self.requests[0].draft_tokens[: self.draft_length]
        branch = Branch(self.region.prefix_length, self.region.first_slot) if self.region else None
        return Segment(token_ids, start_position, self.output_count + self.draft_length, branch)


class BatchBuilder:
    """Plans one step. The first of `requests` selects the prefix, and those with another prefix wait."""

    def __init__(self, requests: list[ForwardRequest]) -> None:
        first_request = requests[0]
        self._manager = first_request.sequence.kv_cache_manager
        self._runner = self._manager.model_runner
        self._client_id = first_request.sequence.client_id
        self._requests = [first_request]
        if self._runner.max_branch_count:
            self._requests += [request for request in requests[1:] if _shares_prefix(first_request, request)]
        self._segments: list[ScheduledSegment] = []
        # The content of the sequence slots during the step.
        self._sequence_tokens = self._manager.get_sequence_tokens(self._client_id)

    def schedule_segments(self) -> list[ScheduledSegment]:
        """Reserve the slots for the step, and return at least one segment."""
        sequence_request = self._select_sequence_request()
        if sequence_request:
            segment = self._add_sequence_segment(sequence_request)
            if not segment.output_count:
                return self._segments
        branch_requests = [request for request in self._requests if request is not sequence_request]
        reserved_regions = {self._find_region(request, request.tokens) for request in branch_requests}
        for request in branch_requests:
            self._add_branch_request(request, reserved_regions)
        self._allocate_draft_budget()
        return self._segments

    @property
    def _token_count(self) -> int:
        return sum(segment.uncached_token_count for segment in self._segments)

    @property
    def _free_output_count(self) -> int:
        return self._runner.max_output_count - sum(segment.output_count for segment in self._segments)

    def _find_region(self, request: ForwardRequest, tokens: list[int]) -> ScratchRegion | None:
        return self._manager.find_region(request.sequence, tokens, self._sequence_tokens)

    def _select_sequence_request(self) -> ForwardRequest | None:
        """Of the requests without a region, return the one that keeps the most of the sequence."""
        regions = [self._find_region(request, request.tokens) for request in self._requests]
        cached_lengths = {
            request: get_common_prefix_length(self._sequence_tokens, request.tokens[:-1])
            for request, region in zip(self._requests, regions, strict=True)
            if region is None
        }
        if not cached_lengths:
            return None
        request = max(cached_lengths, key=cached_lengths.__getitem__)
        invalidates_branch = any(region and region.prefix_length > cached_lengths[request] for region in regions)
        # The first request must make progress, so without a region it does not wait for the branches to finish.
        return None if invalidates_branch and regions[0] else request

    def _add_sequence_segment(self, request: ForwardRequest) -> ScheduledSegment:
        # The last token must be in the forward pass even if it is cached, to get its logits.
        prompt = self._manager.prefix_cache.activate_prefix(
            self._client_id, request.tokens[:-1], skip_prefix_cache_write=request.sequence.skip_prefix_cache_write
        )
        chunk_end = len(prompt.tokens) + self._runner.prefill_chunk_size
        if len(request.tokens) > chunk_end:
            self._segments.append(ScheduledSegment([request], prompt, request.tokens[:chunk_end], output_count=0))
        else:
            self._add_segment(request, request.tokens, request.lookahead_tokens, prompt, region=None)
        self._sequence_tokens = self._segments[0].tokens
        return self._segments[0]

    def _add_branch_request(self, request: ForwardRequest, reserved_regions: set[ScratchRegion | None]) -> None:
        tokens = request.tokens
        lookahead_tokens = request.lookahead_tokens
        while self._share_prediction(request, tokens):
            if not lookahead_tokens:
                return
            tokens = [*tokens, lookahead_tokens[0]]
            lookahead_tokens = lookahead_tokens[1:]

        region = self._find_region(request, tokens)
        if any(segment.region is region for segment in self._segments):
            region = None
        start_position = get_common_prefix_length(
            region.prompt.tokens if region else self._sequence_tokens, tokens[:-1]
        )
        token_count = self._token_count + len(tokens) - start_position
        if self._free_output_count == 0 or token_count > self._manager.max_branch_batch_token_count:
            return
        region = region or self._manager.allocate_region(self._client_id, tokens[:start_position], reserved_regions)
        if region:
            reserved_regions.add(region)
            self._manager.truncate_region(region, start_position)
            region.owners.add(request.sequence)
            self._add_segment(request, tokens, lookahead_tokens, region.prompt, region)

    def _share_prediction(self, request: ForwardRequest, tokens: list[int]) -> bool:
        """Return whether a scheduled segment serves `request` with the prediction after `tokens`."""
        for segment in self._segments:
            if len(tokens) <= len(segment.prompt.tokens) or segment.tokens[: len(tokens)] != tokens:
                continue
            extra_output_count = max(0, len(segment.tokens) - len(tokens) + 1 - segment.output_count)
            if extra_output_count <= min(MAX_EXTRA_OUTPUT_COUNT, self._free_output_count):
                segment.output_count += extra_output_count
                segment.requests.append(request)
                if segment.region:
                    segment.region.owners.add(request.sequence)
                return True
        return False

    def _add_segment(
        self,
        request: ForwardRequest,
        tokens: list[int],
        lookahead_tokens: list[int],
        prompt: CachedPrompt,
        region: ScratchRegion | None,
    ) -> None:
        """Schedule the uncached part of `tokens`, and as many `lookahead_tokens` as fit."""
        max_length = self._runner.max_model_len
        max_token_count = self._runner.max_batch_token_count
        if region:
            max_token_count = self._manager.max_branch_batch_token_count
            max_length = min(max_length, region.prefix_length + BRANCH_SLOT_COUNT)
        max_extra_count = min(
            max_length - len(tokens),
            self._runner.max_draft_token_count,
            max_token_count - self._token_count - (len(tokens) - len(prompt.tokens)),
            self._free_output_count - 1,
        )
        lookahead_tokens = lookahead_tokens[: max(0, max_extra_count)]
        segment = ScheduledSegment([request], prompt, tokens + lookahead_tokens, 1 + len(lookahead_tokens), region)
        segment.max_draft_length = max(0, min(len(request.draft_tokens), max_extra_count))
        self._segments.append(segment)

    def _allocate_draft_budget(self) -> None:
        """Give the batch the tokens that its longest draft would cost alone, and the rest of its last tile."""
        token_count = self._token_count
        longest_draft_length = max(segment.max_draft_length for segment in self._segments)
        target_token_count = max(token_count, token_count - (len(self._segments) - 1) + longest_draft_length)
        tiled_token_count = math.ceil(target_token_count / TOKEN_TILE_SIZE) * TOKEN_TILE_SIZE
        draft_budget = min(tiled_token_count, self._runner.max_batch_token_count) - token_count
        for _ in range(min(draft_budget, self._free_output_count)):
            segment = max(self._segments, key=lambda segment: segment.max_draft_length - segment.draft_length)
            segment.draft_length = min(segment.draft_length + 1, segment.max_draft_length)


def _shares_prefix(first_request: ForwardRequest, request: ForwardRequest) -> bool:
    """Whether either request could be a branch of the other's sequence."""
    if request.sequence.skip_prefix_cache_write != first_request.sequence.skip_prefix_cache_write:
        return False
    common_length = get_common_prefix_length(first_request.tokens, request.tokens)
    return min(len(first_request.tokens), len(request.tokens)) - common_length <= BRANCH_SLOT_COUNT
