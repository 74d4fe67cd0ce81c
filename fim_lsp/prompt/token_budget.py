"""Token count estimates, so that the server can size a window without loading a tokenizer."""

import re

_TOKEN_PATTERN = re.compile(
    r"[ ._]?(?:[A-Z]?[a-z]{1,9}|[A-Z]{1,5})|\d{1,3}| ?[!-/:-@\[-`{-~]{1,2}\n*|\s{1,16}(?!\S)|[\s\S]"
)
MAX_TOKEN_CHARACTERS = 16


def estimate_token_count(text: str) -> int:
    return len(_TOKEN_PATTERN.findall(text))


def find_start_of_last_tokens(token_count: int, text: str) -> int:
    """Return the offset at which the last `token_count` estimated tokens of `text` start."""
    search_start = max(0, len(text) - token_count * MAX_TOKEN_CHARACTERS)
    last_tokens = _TOKEN_PATTERN.findall(text, search_start)[-token_count:]
    return len(text) - sum(map(len, last_tokens))


def find_end_of_first_tokens(token_count: int, text: str) -> int:
    """Return the offset at which the first `token_count` estimated tokens of `text` end."""
    first_tokens = _TOKEN_PATTERN.findall(text, 0, token_count * MAX_TOKEN_CHARACTERS)[:token_count]
    return sum(map(len, first_tokens))


def truncate_to_whole_lines(token_budget: int, text: str) -> str:
    """Return the leading newline-terminated lines of `text` that fit in `token_budget` estimated tokens."""
    max_length = find_end_of_first_tokens(token_budget, text)
    return text[: text.rfind("\n", 0, max_length) + 1]
