"""Fits the next-edit reranker, a logistic regression, to edits from git history."""

import numpy as np
from tqdm import tqdm

from fim_lsp.common.errors import UserError
from fim_lsp.common.logistic_regression import fit_logistic_regression
from fim_lsp.datasets.next_edit_cases import NextEditCase
from fim_lsp.next_edit.pipeline import NextEditEngine
from fim_lsp.next_edit.reranker_features import RerankerFeatures
from fim_lsp.next_edit.trigger_edit import TriggerEdit

L2_PENALTY = 2.0
# The logit features ("state N") are numerous and individually weak, so they are regularized more strongly.
LOGIT_FEATURE_L2_PENALTY = 200.0
# Git history has few examples of this feature, because a commit that renames a local variable is rarely small.
# A use of the old name is clearly outdated.
PRIOR_WEIGHTS = {"use of a renamed local": 2.0}
MIN_SAMPLES_PER_CLASS = 10

LabeledSample = tuple[RerankerFeatures, bool]


async def collect_labeled_samples(cases: list[NextEditCase], next_edit_engine: NextEditEngine) -> list[LabeledSample]:
    """Return the features of each candidate that the reranker would score, labeled by whether the commit made it."""
    samples = []
    for case in tqdm(cases, unit="change", mininterval=1):
        history = case.edit_history
        snapshots = [case.snapshot]
        triggers = TriggerEdit.from_history(history, snapshots)
        async for candidate, sibling_candidates in next_edit_engine.propose_candidates(history, triggers, snapshots):
            rows = range(candidate.row, candidate.row + len(candidate.new_lines))
            # An edit adjacent to the trigger would have been part of the same hunk, so its label is always negative.
            if case.change.row in (rows.start - 1, rows.stop):
                continue
            if features := await next_edit_engine.compute_features(candidate, sibling_candidates):
                label = (rows, list(candidate.new_lines)) in case.remaining_hunks
                samples.append((features, label))
    return samples


def fit_reranker_weights(samples: list[LabeledSample]) -> dict[str, float]:
    """Return the weights by feature name, rounded to 3 decimals."""
    labels = np.array([label for _, label in samples], float)
    positive_count = labels.sum()
    if min(positive_count, len(labels) - positive_count) < MIN_SAMPLES_PER_CLASS:
        raise UserError(
            f"{positive_count:.0f} of {len(labels)} candidates are correct. That is too few samples: training requires "
            f"{MIN_SAMPLES_PER_CLASS} correct and {MIN_SAMPLES_PER_CLASS} incorrect candidates. "
            "Pass more repositories, or a larger --sample."
        )
    feature_names = list(samples[0][0])
    feature_matrix = np.array([[features[name] for name in feature_names] for features, _ in samples])
    prior_weights = np.array([PRIOR_WEIGHTS.get(name, 0.0) for name in feature_names])
    l2_penalties = np.array(
        [LOGIT_FEATURE_L2_PENALTY if name.startswith("state") else L2_PENALTY for name in feature_names]
    )
    weights = fit_logistic_regression(feature_matrix, labels, prior_weights, l2_penalties)
    return dict(zip(feature_names, weights.round(3).tolist(), strict=True))
