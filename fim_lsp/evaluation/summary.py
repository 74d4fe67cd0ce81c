"""Aggregates trial scores into means with 95% confidence intervals, in percent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from fim_lsp.evaluation.trial import Scores

Z_SCORE_95 = 1.96


@dataclass(frozen=True)
class Estimate:
    """A mean of `count` values and its confidence interval, in percent. The field names are `--json` keys."""

    mean: float
    low: float
    high: float
    count: int


def summarize_scores(scores: list[Scores], versus_scores: list[Scores] | None) -> dict[str, dict[str, Estimate]]:
    """Return estimates by metric name, then by column: "settings", "versus" and "difference".

    The difference is paired by trial, so its interval is narrower than the other two intervals suggest.
    """
    versus_scores = versus_scores or []
    summary: dict[str, dict[str, Estimate]] = {}
    for metric in dict.fromkeys(name for trial_scores in scores + versus_scores for name in trial_scores):
        values_by_column = {
            "settings": [trial_scores[metric] for trial_scores in scores if metric in trial_scores],
            "versus": [trial_scores[metric] for trial_scores in versus_scores if metric in trial_scores],
            "difference": [
                first[metric] - second[metric]
                for first, second in zip(scores, versus_scores, strict=False)
                if metric in first and metric in second
            ],
        }
        summary[metric] = {
            column: estimate_mean(values, signed=column == "difference")
            for column, values in values_by_column.items()
            if values
        }
    return summary


def estimate_mean(values: list[float], signed: bool = False) -> Estimate:
    """Estimate the mean of independent `values` in [0, 1], or in [-1, 1] if `signed`."""
    count = len(values)
    mean = fmean(values)
    if isinstance(values[0], bool):
        # The Wilson score interval, which is also valid for a mean of 0 or 1.
        denominator = 1 + Z_SCORE_95**2 / count
        center = (mean + Z_SCORE_95**2 / (2 * count)) / denominator
        margin = Z_SCORE_95 * math.sqrt(mean * (1 - mean) / count + Z_SCORE_95**2 / (4 * count**2)) / denominator
    else:
        center = mean
        margin = Z_SCORE_95 * stdev(values) / math.sqrt(count) if count > 1 else math.inf
        if margin == 0:
            # The rule of three: if all values are equal, a fraction of up to 3 / count could still differ.
            margin = 3 / count
    return _build_estimate(mean, center, margin, count, signed)


def estimate_grouped_mean(groups: Sequence[Sequence[float]], signed: bool = False) -> Estimate:
    """Estimate the mean with a clustered standard error: values are correlated within each of `groups`."""
    count = sum(map(len, groups))
    mean = sum(map(sum, groups)) / count
    residuals = [sum(group) - mean * len(group) for group in groups]
    margin = Z_SCORE_95 * stdev(residuals) * math.sqrt(len(groups)) / count if len(groups) > 1 else math.inf
    if margin == 0:
        # The rule of three, as in estimate_mean.
        margin = 3 / len(groups)
    return _build_estimate(mean, mean, margin, count, signed)


def format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    return f"{estimate.mean:.1f} ({estimate.low:.1f} to {estimate.high:.1f}) of {estimate.count}"


def _build_estimate(mean: float, center: float, margin: float, count: int, signed: bool) -> Estimate:
    """Clamp the interval `center` ± `margin` to the range of the values, and convert to percent."""
    low = max(-1 if signed else 0, center - margin)
    high = min(1, center + margin)
    return Estimate(round(100 * mean, 1), round(100 * low, 1), round(100 * high, 1), count)
