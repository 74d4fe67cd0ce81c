"""Converts between the settings' token budgets and a model's `max_model_len`."""

from fim_lsp.completion.window.selector import MAX_PREFIX_GROWTH, MAX_PREFIX_GROWTH_ON_MOVE
from fim_lsp.config.settings import Settings

# The ratios of real to estimated tokens: for unusual text, and for ordinary code with the least efficient tokenizers.
WORST_CASE_TOKEN_RATIO = 3
ORDINARY_TOKEN_RATIO = 1.3


def compute_max_model_len(settings: Settings) -> int:
    """Return a length that holds the longest prompt and output that `settings` allow."""
    # The defaults are lower bounds, so that a client with less context or a lower `max_tokens` can share the daemon.
    default_settings = Settings()
    context_token_count = max(_count_context_tokens(settings), _count_context_tokens(default_settings))
    output_token_count = max(settings.max_tokens, default_settings.max_tokens)
    prompt_token_count = _count_window_tokens(settings, MAX_PREFIX_GROWTH) + context_token_count
    return round(WORST_CASE_TOKEN_RATIO * prompt_token_count) + output_token_count


def compute_context_token_budget(settings: Settings, max_model_len: int) -> int | None:
    """Return the estimated tokens that remain for retrieved context, or None if all that `settings` allow fits."""
    prompt_token_budget = (max_model_len - settings.max_tokens) / ORDINARY_TOKEN_RATIO
    remaining_token_count = round(prompt_token_budget - _count_window_tokens(settings, MAX_PREFIX_GROWTH_ON_MOVE))
    return remaining_token_count if remaining_token_count < _count_context_tokens(settings) else None


def _count_window_tokens(settings: Settings, prefix_growth: float) -> float:
    return prefix_growth * settings.prefix_tokens + settings.suffix_tokens


def _count_context_tokens(settings: Settings) -> int:
    return settings.primer_tokens + settings.similar_tokens + settings.signature_tokens + settings.edit_tokens
