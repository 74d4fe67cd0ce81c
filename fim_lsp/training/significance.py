"""Tests whether a new adapter is a significant improvement on the workspace's current configuration."""

from math import ceil, comb, log2

from fim_lsp.models.lora import TrainingRecord

# The maximum probability of enabling an adapter that is no improvement.
SIGNIFICANCE_LEVEL = 0.05
# With fewer sequences, even winning all of them is not significant.
MIN_SEQUENCE_COUNT = ceil(-log2(SIGNIFICANCE_LEVEL))

# For each infill sequence, whether each of its examples was completed exactly.
ExactMatches = list[list[bool]]


def assess_improvement(
    record: TrainingRecord, new_matches: ExactMatches, baseline_matches: ExactMatches | None
) -> tuple[bool, str]:
    """Return whether to enable the new adapter, and the reason.

    `baseline_matches` is None if the base model does not support FIM.
    """
    # Negated so that a NaN loss is rejected too.
    if not record.loss_after < record.loss_before:
        return False, "the held-out loss did not decrease"
    if baseline_matches is None:
        return True, "the model cannot fill in the middle without it"
    differences = [sum(new) - sum(baseline) for new, baseline in zip(new_matches, baseline_matches, strict=True)]
    win_count = sum(difference > 0 for difference in differences)
    loss_count = sum(difference < 0 for difference in differences)
    reason = f"it was better on {win_count} infill sequences and worse on {loss_count}"
    if _compute_sign_test_p_value(win_count, loss_count) <= SIGNIFICANCE_LEVEL:
        return True, reason
    if win_count > loss_count:
        reason += ", which is not statistically significant"
    return False, reason


def _compute_sign_test_p_value(win_count: int, loss_count: int) -> float:
    """Return the one-sided probability of at least `win_count` wins, if wins and losses are equally likely."""
    total_count = win_count + loss_count
    return sum(comb(total_count, count) for count in range(win_count, total_count + 1)) / 2**total_count
