"""A fake model whose next-token probabilities come from a lookup table."""

import math

import numpy as np

from fim_lsp.engine.backends.forward_batch import MAX_BRANCH_COUNT
from fim_lsp.engine.backends.interface import KV_BLOCK_SIZE, TokenLogprobs
from fim_lsp.engine.core.kv_cache_manager import KVCacheManager
from fim_lsp.engine.core.prefix_cache import PrefixCache
from fim_lsp.engine.core.scheduler import iterate_outputs
from fim_lsp.engine.core.sequence import SequenceRunner
from fim_lsp.engine.decoding.greedy import generate_greedy
from fim_lsp.engine.protocol import GenerationRequest

UNLISTED_LOGPROB = -30.0


class TableModelRunner:
    """`table` maps a suffix of the text (str or bytes) to the probabilities of next tokens (by text or by id).

    The first key that matches is used. If none matches, the next token is a special token, which ends the output.
    """

    max_model_len = 4096
    prefill_chunk_size = 16
    max_draft_token_count = 15
    max_batch_token_count = 32
    max_output_count = 16
    max_branch_count = MAX_BRANCH_COUNT

    def __init__(self, tokenizer, table):
        self._tokenizer = tokenizer
        self._table = table
        # The fake KV cache.
        self._token_by_slot = {}
        # The number of input tokens of each forward pass.
        self.step_token_counts = []

    @property
    def tokens(self):
        """The tokens that have been written to the sequence slots."""
        return [token for slot, token in sorted(self._token_by_slot.items()) if slot < self.max_model_len]

    def execute_model(self, batch):
        batch.validate_bounds(self.max_model_len)
        assert len(batch) <= self.max_batch_token_count
        assert len(batch.logits_indices) <= self.max_output_count
        assert self.max_branch_count or batch.is_contiguous
        self._token_by_slot.update(zip(batch.slot_mapping.tolist(), batch.token_ids.tolist(), strict=True))
        self.step_token_counts.append(len(batch))
        rows = [self.compute_logprobs(self._get_attended_tokens(batch, index)) for index in batch.logits_indices]
        return [TokenLogprobs.from_logprobs(logprobs, int(logprobs.argmax())) for logprobs in rows]

    def _get_attended_tokens(self, batch, index):
        slots = [*range(batch.prefix_lengths[index]), *range(batch.branch_starts[index], batch.slot_mapping[index] + 1)]
        return [self._token_by_slot[slot] for slot in slots]

    def interrupt(self):
        pass

    def save_kv_block(self, block_index):
        start = KV_BLOCK_SIZE * block_index
        return [np.array([self._token_by_slot.get(slot, 0) for slot in range(start, start + KV_BLOCK_SIZE)])]

    def restore_kv_block(self, block_index, block):
        self._token_by_slot.update(enumerate(block[0].tolist(), KV_BLOCK_SIZE * block_index))

    def compute_logprobs(self, tokens):
        logprobs = np.full(len(self._tokenizer), UNLISTED_LOGPROB)
        for token, probability in self._find_probabilities(tokens).items():
            (token_id,) = self._tokenizer.encode(token) if isinstance(token, str) else [token]
            logprobs[token_id] = math.log(probability)
        return logprobs

    def _find_probabilities(self, tokens):
        text = b"".join(map(self._tokenizer.get_token_bytes, tokens))
        for suffix, probabilities in self._table.items():
            if text.endswith(suffix.encode() if isinstance(suffix, str) else suffix):
                return probabilities
        return {min(self._tokenizer.special_token_ids.values()): 1}


def create_sequence_runner(model_runner):
    return SequenceRunner(KVCacheManager(PrefixCache(model_runner, budget_bytes=10**6)), "client")


def generate_text(sequence_runner, tokenizer, prompt="#\n", **request_fields):
    """Return the generated text and the FinishEvent."""
    request = GenerationRequest((prompt,), **request_fields)
    *deltas, finish_event = iterate_outputs(generate_greedy(sequence_runner, tokenizer, request))
    return "".join(delta.text for delta in deltas), finish_event


def generate_from_table(tokenizer, table, **request_fields):
    return generate_text(create_sequence_runner(TableModelRunner(tokenizer, table)), tokenizer, **request_fields)
