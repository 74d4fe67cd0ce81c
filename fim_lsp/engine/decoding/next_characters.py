"""Predicts the next character that the user will type, for prefetching."""

import math
from collections import defaultdict

from fim_lsp.engine.decoding.interface import EngineOutputStream, LogprobsProvider
from fim_lsp.engine.decoding.prompt_encoding import encode_request_prompt
from fim_lsp.engine.decoding.token_healing import HealingCandidate, get_top_k_indices, heal_prefix
from fim_lsp.engine.protocol import CharacterProbability, FinishEvent, FinishReason, NextCharactersRequest
from fim_lsp.models.tokenizer import ModelTokenizer

# The number of tokens that are considered at each position.
TOP_K = 24
# A candidate that ends exactly at the cursor needs one more forward pass. It gets one from this probability.
MIN_EXPANSION_PROBABILITY = 0.1


def predict_next_characters(
    provider: LogprobsProvider, tokenizer: ModelTokenizer, request: NextCharactersRequest
) -> EngineOutputStream:
    """Yield the printable ASCII characters that may follow `request.forced_prefix`, the most probable first."""
    prompt_tokens, prefix, remaining_token_count = encode_request_prompt(provider, tokenizer, request)
    if remaining_token_count <= 0:
        yield FinishEvent(FinishReason.LENGTH)
        return
    if prefix:
        candidates = yield from heal_prefix(
            provider, tokenizer, prompt_tokens, prefix, prefix_mismatch_weight=0, top_k=TOP_K
        )
    else:
        candidates = [HealingCandidate(prompt_tokens, probability=1, output_bytes=b"")]

    probability_by_byte: defaultdict[bytes, float] = defaultdict(float)
    for candidate in candidates:
        bytes_after_cursor = candidate.output_bytes[len(prefix.text.encode()) :]
        if bytes_after_cursor:
            probability_by_byte[bytes_after_cursor[:1]] += candidate.probability
        elif candidate.probability >= MIN_EXPANSION_PROBABILITY:
            prediction = yield from provider.predict_next_token(candidate.tokens, lookahead_tokens=[])
            for token_id in get_top_k_indices(prediction.logprobs, TOP_K):
                first_byte = tokenizer.get_token_bytes(token_id)[:1]
                probability_by_byte[first_byte] += candidate.probability * math.exp(prediction.logprobs[token_id])

    characters = [
        CharacterProbability(byte.decode(), probability)
        for byte, probability in probability_by_byte.items()
        if b" " <= byte <= b"~"
    ]
    yield from sorted(characters, key=lambda character: -character.probability)
    yield FinishEvent(FinishReason.STOP)
