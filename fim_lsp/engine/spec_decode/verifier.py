"""Verification of draft tokens for greedy speculative decoding."""

from fim_lsp.engine.backends.interface import TokenLogprobs


def verify_greedy(draft_tokens: list[int], predictions: list[TokenLogprobs]) -> list[TokenLogprobs]:
    """Return the predictions that decoding without a draft would give: one more than the accepted draft tokens.

    `predictions[i]` is the distribution after the first `i` of `draft_tokens`.
    """
    for index, (draft_token, prediction) in enumerate(zip(draft_tokens, predictions, strict=False)):
        if prediction.token_id != draft_token:
            return predictions[: index + 1]
    return predictions
