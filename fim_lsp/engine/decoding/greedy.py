"""The greedy decode loop, with token healing, speculative drafts and probability thresholds."""

import codecs
import math
import re

import numpy as np
from msgspec.structs import replace

from fim_lsp.engine.backends.interface import TokenLogprobs
from fim_lsp.engine.decoding.interface import GenerationStream, LogprobsProvider
from fim_lsp.engine.decoding.prompt_encoding import encode_request_prompt
from fim_lsp.engine.decoding.stop_strings import truncate_at_stop_strings
from fim_lsp.engine.decoding.token_healing import HealingPrefix, get_top_k_indices, heal_prefix
from fim_lsp.engine.protocol import FinishEvent, FinishReason, GenerationRequest, TextDelta
from fim_lsp.engine.spec_decode.decoder import SpeculativeDecoder
from fim_lsp.engine.spec_decode.ngram_proposer import NgramProposer
from fim_lsp.models.tokenizer import ModelTokenizer

# Generation stops before a low-confidence word only if the output has a word character and at least 3 characters.
_MIN_USEFUL_OUTPUT_PATTERN = re.compile(r"(?=.*\w).{3}")
_SEPARATOR_PATTERN = re.compile(rb"[^\w\x80-\xff]{0,4}")
# The separator before a low-confidence word is still emitted if it has at least this probability.
MIN_SEPARATOR_PROBABILITY = 0.8


def generate_greedy(
    provider: LogprobsProvider, tokenizer: ModelTokenizer, request: GenerationRequest
) -> GenerationStream:
    tokens, prefix, remaining_token_count = encode_request_prompt(provider, tokenizer, request)
    if remaining_token_count <= 0:
        yield FinishEvent(FinishReason.LENGTH)
        return

    request = replace(request, max_tokens=min(remaining_token_count, request.max_tokens))
    outputs = decode_tokens(provider, tokenizer, request, tokens, prefix)
    stop_strings = [stop for stop in request.stop_strings if stop not in tokenizer.special_token_ids]
    if stop_strings:
        outputs = truncate_at_stop_strings(outputs, stop_strings, prefix.text)
    yield from outputs


def decode_tokens(
    provider: LogprobsProvider,
    tokenizer: ModelTokenizer,
    request: GenerationRequest,
    tokens: list[int],
    prefix: HealingPrefix,
) -> GenerationStream:
    """The decode loop. `tokens` is the encoded prompt, and `request.max_tokens` must fit in `max_model_len`."""
    proposer = NgramProposer(tokenizer.encode(request.ngram_lookup_text), provider.get_cached_prompts())
    decoder = SpeculativeDecoder(provider, proposer)
    # Buffers the bytes of a character until it is complete.
    utf8_decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    cumulative_probability = 1.0
    output_text = ""
    if not request.token_healing:
        tokens = tokens + tokenizer.encode(prefix.full_text)
        output_text = prefix.text
        yield TextDelta(output_text, cumulative_probability)

    for step_index in range(request.max_tokens):
        low_confidence_word: TokenLogprobs | None = None
        runner_up_bytes = b""
        runner_up_probability = 0.0
        if step_index == 0 and prefix and request.token_healing:
            candidates = yield from heal_prefix(provider, tokenizer, tokens, prefix, request.prefix_mismatch_weight)
            tokens = candidates[0].tokens
            step_probability = candidates[0].probability
            step_bytes = candidates[0].output_bytes
            if request.include_runner_up and len(candidates) > 1:
                runner_up_bytes = candidates[1].output_bytes
                runner_up_probability = candidates[1].probability
        else:
            prediction = yield from decoder.predict_next_token(tokens)
            tokens = [*tokens, prediction.token_id]
            step_probability = prediction.probability
            step_bytes = tokenizer.get_token_bytes(prediction.token_id)
            if request.include_runner_up:
                runner_up_bytes, runner_up_probability = _get_runner_up(prediction, tokenizer)
            is_low_confidence = (
                step_probability < request.min_word_probability
                or cumulative_probability * step_probability < request.min_probability
            )
            if (
                is_low_confidence
                and _get_leading_separator(step_bytes)
                and _MIN_USEFUL_OUTPUT_PATTERN.match(output_text, len(request.forced_prefix))
            ):
                low_confidence_word = prediction

        provider.stats.generated_token_count += 1
        is_special_token = not tokenizer.get_token_bytes(tokens[-1])
        if is_special_token:
            yield FinishEvent(FinishReason.STOP)
            return
        step_text = utf8_decoder.decode(step_bytes)
        next_probability = cumulative_probability * step_probability
        if low_confidence_word or next_probability < request.min_probability:
            separator = _find_confident_separator(low_confidence_word, tokenizer) if low_confidence_word else ""
            if separator:
                yield TextDelta(separator, cumulative_probability * MIN_SEPARATOR_PROBABILITY)
            yield FinishEvent(FinishReason.LOW_CONFIDENCE, step_text.removeprefix(separator))
            return
        yield TextDelta(
            step_text,
            next_probability,
            runner_up_text=runner_up_bytes.decode(errors="ignore"),
            runner_up_probability=cumulative_probability * runner_up_probability,
        )
        cumulative_probability = next_probability
        output_text += step_text
        if request.single_line and "\n" in step_text:
            yield FinishEvent(FinishReason.STOP)
            return
    yield FinishEvent(FinishReason.LENGTH)


def _get_runner_up(prediction: TokenLogprobs, tokenizer: ModelTokenizer) -> tuple[bytes, float]:
    """Return the bytes and the probability of the second most probable token."""
    token_id = get_top_k_indices(prediction.logprobs, 2)[1]
    return tokenizer.get_token_bytes(token_id), math.exp(prediction.logprobs[token_id])


def _get_leading_separator(token_bytes: bytes) -> bytes:
    """Return the whitespace and punctuation at the start of `token_bytes`."""
    match = _SEPARATOR_PATTERN.match(token_bytes)
    return match[0] if match else b""


def _find_confident_separator(prediction: TokenLogprobs, tokenizer: ModelTokenizer) -> str:
    """Return the longest prefix of the predicted token's separator that has MIN_SEPARATOR_PROBABILITY.

    The probability is summed over all tokens with that prefix: `(x`, `(self` and `("` may each be improbable
    while `(` is almost certain.
    """
    logprobs = prediction.logprobs
    separator = _get_leading_separator(tokenizer.get_token_bytes(prediction.token_id))
    while separator:
        probability = np.exp(logprobs[tokenizer.find_token_ids_with_prefix(separator)]).sum()
        if probability >= MIN_SEPARATOR_PROBABILITY:
            break
        separator = separator[:-1]
    return separator.decode()
