"""Selects and tokenizes the prompt of a request that has a forced prefix."""

from typing import NamedTuple

from fim_lsp.engine.decoding.interface import LogprobsProvider
from fim_lsp.engine.decoding.token_healing import HealingPrefix
from fim_lsp.engine.protocol import GenerationRequest, NextCharactersRequest
from fim_lsp.models.tokenizer import ModelTokenizer

# Token healing may encode the forced prefix in a few more tokens than the tokenizer does.
HEALING_RESERVED_TOKEN_COUNT = 4


class EncodedPrompt(NamedTuple):
    tokens: list[int]
    prefix: HealingPrefix
    # How many tokens may be generated within `max_model_len`. Not positive if the prompt does not fit.
    remaining_token_count: int


def encode_request_prompt(
    provider: LogprobsProvider, tokenizer: ModelTokenizer, request: GenerationRequest | NextCharactersRequest
) -> EncodedPrompt:
    prefix = HealingPrefix.from_prompt(request.prompt, request.forced_prefix, tokenizer)
    # A fallback prompt is usable only if it gives the same leading whitespace.
    fallback_prompts = [
        prompt
        for prompt in request.fallback_prompts
        if HealingPrefix.from_prompt(prompt, prefix.text, tokenizer) == prefix
    ]
    # A generator, so that a fallback prompt is tokenized only if `select_prompt` needs it.
    encoded_prompts = (
        tokenizer.encode_prompt(prefix.strip_from_prompt(prompt)) for prompt in (request.prompt, *fallback_prompts)
    )
    tokens = provider.select_prompt(encoded_prompts)

    prefix_token_count = len(tokenizer.encode(prefix.full_text))
    remaining_token_count = provider.max_model_len - len(tokens) - prefix_token_count - HEALING_RESERVED_TOKEN_COUNT
    return EncodedPrompt(tokens, prefix, remaining_token_count)
