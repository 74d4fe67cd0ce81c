"""Token healing: the cursor often splits a token, so that token is predicted again, constrained to the typed text."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fim_lsp.engine.backends.interface import Logprobs
from fim_lsp.engine.decoding.interface import LogprobsProvider, StepGenerator
from fim_lsp.models.special_tokens import Prompt
from fim_lsp.models.tokenizer import ModelTokenizer

# The token that crosses the cursor starts at most this many tokens before it.
MAX_BACKTRACK_TOKEN_COUNT = 3
MAX_LEADING_WHITESPACE_LENGTH = 16
# Later start positions are skipped once their total logprob is this far below that of the best candidate.
LOGPROB_PRUNING_THRESHOLD = math.log(0.001)


@dataclass(frozen=True)
class HealingCandidate:
    # The whole sequence: the prompt, then the tokens of the forced prefix up to the one that crosses the cursor.
    tokens: list[int]
    probability: float
    # The forced prefix and the rest of the last token. With a prefix mismatch weight, it may be other text.
    output_bytes: bytes


@dataclass(frozen=True)
class HealingPrefix:
    """The text that the generated tokens must start with."""

    # The request's `forced_prefix`.
    text: str
    # The prompt's trailing whitespace, if one token can span it and the start of `text`.
    # For example, StarCoder's newline tokens include the next line's indentation.
    leading_whitespace: str = ""

    @classmethod
    def from_prompt(cls, prompt: Prompt, text: str, tokenizer: ModelTokenizer) -> "HealingPrefix":
        last_segment = prompt[-1] if prompt else ""
        if not isinstance(last_segment, str):
            return cls(text)
        whitespace = last_segment[len(last_segment.rstrip()) :][-MAX_LEADING_WHITESPACE_LENGTH:]
        if not whitespace:
            return cls(text)
        text_start = text[:MAX_LEADING_WHITESPACE_LENGTH] or " "
        if tokenizer.encode(whitespace + text_start) == tokenizer.encode(whitespace) + tokenizer.encode(text_start):
            return cls(text)
        return cls(text, whitespace)

    @property
    def full_text(self) -> str:
        return self.leading_whitespace + self.text

    def __bool__(self) -> bool:
        return bool(self.full_text)

    def strip_from_prompt(self, prompt: Prompt) -> Prompt:
        """Return `prompt` without `leading_whitespace` at its end."""
        if not self.leading_whitespace:
            return prompt
        return (*prompt[:-1], str(prompt[-1]).removesuffix(self.leading_whitespace))


class _ScoredPath(NamedTuple):
    """A candidate before normalization. Tuple order ranks it by `logprob`."""

    logprob: float
    # The tokens after the prompt.
    tokens: list[int]
    output_bytes: bytes


def heal_prefix(
    provider: LogprobsProvider,
    tokenizer: ModelTokenizer,
    prompt_tokens: list[int],
    prefix: HealingPrefix,
    prefix_mismatch_weight: float,
    top_k: int = 2,
) -> StepGenerator[list[HealingCandidate]]:
    """Return the most probable token sequences that cover `prefix`, best first, `top_k` for each start position.

    Each probability is normalized over all sequences that cover `prefix`.

    The token that crosses the cursor may start at any token boundary of the last pre-token. One forward pass
    scores all those start positions. Constrained greedy decoding would instead favor short tokens that are
    probable only because of continuations that `prefix` rules out.
    """
    fixed_tokens, backtracked_tokens = _split_prefix_tokens(
        tokenizer, prefix, allow_mismatch=bool(prefix_mismatch_weight)
    )

    paths: list[_ScoredPath] = []
    # The logprobs of all the allowed sequences, for the normalization.
    logprob_groups = []
    # The logprob of the backtracked tokens before `depth`.
    path_logprob = 0.0
    for depth, typed_token_id in enumerate(backtracked_tokens):
        path_tokens = fixed_tokens + backtracked_tokens[:depth]
        remaining_tokens = backtracked_tokens[depth:]
        remaining_bytes = _join_token_bytes(tokenizer, remaining_tokens)
        allowed_token_ids = tokenizer.find_token_ids_with_prefix(remaining_bytes)
        # The remaining tokens are the lookahead, so the later depths need no forward pass of their own.
        prediction = yield from provider.predict_next_token(
            prompt_tokens + path_tokens, remaining_tokens, allowed_token_ids
        )
        logprobs = prediction.logprobs

        allowed_logprobs = logprobs[allowed_token_ids] + path_logprob
        for index in get_top_k_indices(allowed_logprobs, top_k):
            token_id = int(allowed_token_ids[index])
            output_bytes = prefix.text.encode() + tokenizer.get_token_bytes(token_id)[len(remaining_bytes) :]
            paths.append(_ScoredPath(float(allowed_logprobs[index]), [*path_tokens, token_id], output_bytes))
        logprob_groups.append(allowed_logprobs)

        if prefix_mismatch_weight and depth == 0:
            # A token that deviates from `prefix.text` must still start with the rest of the leading whitespace.
            fixed_bytes = _join_token_bytes(tokenizer, fixed_tokens)
            remaining_whitespace = prefix.leading_whitespace.encode().removeprefix(fixed_bytes)
            if remaining_whitespace:
                mismatch_logprobs = _mask_logprobs(logprobs, tokenizer.find_token_ids_with_prefix(remaining_whitespace))
            else:
                mismatch_logprobs = logprobs.copy()
            mismatch_logprobs += math.log(prefix_mismatch_weight)
            mismatch_logprobs[allowed_token_ids] = -math.inf
            mismatch_logprobs[typed_token_id] = -math.inf
            token_id = int(mismatch_logprobs.argmax())
            output_bytes = tokenizer.get_token_bytes(token_id)[len(remaining_whitespace) :]
            paths.append(_ScoredPath(float(mismatch_logprobs[token_id]), [*path_tokens, token_id], output_bytes))
            logprob_groups.append(mismatch_logprobs)

        path_logprob += float(logprobs[typed_token_id])
        if paths and path_logprob < max(paths).logprob + LOGPROB_PRUNING_THRESHOLD:
            break

    paths.sort(reverse=True)
    max_logprob = paths[0].logprob
    total_logprob = max_logprob + math.log(np.exp(np.concatenate(logprob_groups) - max_logprob).sum())
    return [
        HealingCandidate(prompt_tokens + path.tokens, math.exp(path.logprob - total_logprob), path.output_bytes)
        for path in paths
    ]


def _split_prefix_tokens(
    tokenizer: ModelTokenizer, prefix: HealingPrefix, *, allow_mismatch: bool
) -> tuple[list[int], list[int]]:
    """Tokenize `prefix`, and return the tokens that stay fixed and those that are predicted again."""
    text = prefix.full_text
    earlier_tokens, last_tokens = tokenizer.split_last_pre_token(text)
    if len(text) > 1 and text[-2:].isspace():
        # The last character of a whitespace run belongs to the token of the next word.
        whitespace = _join_token_bytes(tokenizer, last_tokens).decode()
        last_tokens = tokenizer.encode(whitespace[:-1]) + tokenizer.encode(whitespace[-1])
    tokens = earlier_tokens + last_tokens
    if allow_mismatch:
        # Only the tokens that lie entirely inside the leading whitespace stay fixed.
        whitespace_length = len(prefix.leading_whitespace.encode())
        end_offsets = accumulate(len(tokenizer.get_token_bytes(token_id)) for token_id in tokens[:-1])
        fixed_count = sum(end_offset <= whitespace_length for end_offset in end_offsets)
    else:
        fixed_count = max(len(earlier_tokens), len(tokens) - MAX_BACKTRACK_TOKEN_COUNT)
    return tokens[:fixed_count], tokens[fixed_count:]


def _join_token_bytes(tokenizer: ModelTokenizer, tokens: list[int]) -> bytes:
    return b"".join(map(tokenizer.get_token_bytes, tokens))


def _mask_logprobs(logprobs: Logprobs, allowed_token_ids: NDArray[np.int64]) -> Logprobs:
    """Return a copy of `logprobs` with -inf for every token that is not in `allowed_token_ids`."""
    masked_logprobs = np.full_like(logprobs, -math.inf)
    masked_logprobs[allowed_token_ids] = logprobs[allowed_token_ids]
    return masked_logprobs


def get_top_k_indices(logprobs: Logprobs, top_k: int) -> list[int]:
    """Return the indices of the `top_k` highest values of `logprobs`, highest first."""
    indices = np.argpartition(logprobs, -top_k)[-top_k:] if len(logprobs) > top_k else np.arange(len(logprobs))
    return indices[np.argsort(-logprobs[indices])].tolist()
