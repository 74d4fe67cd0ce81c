"""Prompt-lookup speculative decoding: drafts the tokens that followed an earlier occurrence of the last n-gram."""

from array import array

# The number of draft tokens by the length of the matched n-gram, longest first.
# The cost of a forward pass rises with every four tokens, and one of them is not a draft token.
DRAFT_LENGTH_BY_NGRAM_LENGTH = {6: 7, 3: 3, 2: 3, 1: 3}


class NgramProposer:
    def __init__(self, lookup_tokens: list[int], cached_prompts: list[list[int]]) -> None:
        """`lookup_tokens` is searched before the current sequence, and `cached_prompts` after it."""
        self._lookup_string = _pack_tokens(lookup_tokens)
        self._cached_prompts_string = _pack_tokens([token for prompt in cached_prompts for token in prompt])

    def propose(self, tokens: list[int]) -> list[int]:
        """Return the tokens that followed the longest match of the end of `tokens`; of equal ones, the latest."""
        sequence_string = _pack_tokens(tokens)
        for ngram_length, draft_length in DRAFT_LENGTH_BY_NGRAM_LENGTH.items():
            ngram = sequence_string[-ngram_length:]
            for source in (self._lookup_string, sequence_string, self._cached_prompts_string):
                # At least one token must follow the match.
                match_index = source.rfind(ngram, 0, len(source) - 1)
                if match_index >= 0:
                    draft_start = match_index + ngram_length
                    return list(map(ord, source[draft_start : draft_start + draft_length]))
        return []


def _pack_tokens(tokens: list[int]) -> str:
    """Encode each token id as one code point, so that `str.rfind` can do the search."""
    return array("I", tokens).tobytes().decode("utf-32-le", "surrogatepass")
