"""Logistic regression, fitted by Newton's method."""

import numpy as np
from numpy.typing import NDArray

from fim_lsp.common.logistic_model import compute_sigmoid

NEWTON_STEP_COUNT = 20

FloatArray = NDArray[np.float64]


def fit_logistic_regression(
    features: FloatArray, labels: FloatArray, prior_weights: FloatArray, l2_penalty: FloatArray | float
) -> FloatArray:
    """Return the fitted weights. `l2_penalty`, a scalar or one value per weight, shrinks them to `prior_weights`."""
    weights = prior_weights
    penalties = np.broadcast_to(l2_penalty, prior_weights.shape)
    for _ in range(NEWTON_STEP_COUNT):
        probabilities = predict_probabilities(features, weights)
        gradient = features.T @ (labels - probabilities) - penalties * (weights - prior_weights)
        negative_hessian = (features.T * probabilities * (1 - probabilities)) @ features + np.diag(penalties)
        weights = weights + np.linalg.solve(negative_hessian, gradient)
    return weights


def compute_log_loss(features: FloatArray, labels: FloatArray, weights: FloatArray) -> float:
    probabilities = predict_probabilities(features, weights)
    return float(-np.log(np.where(labels, probabilities, 1 - probabilities)).mean())


def predict_probabilities(features: FloatArray, weights: FloatArray) -> FloatArray:
    return np.array([compute_sigmoid(logit) for logit in features @ weights])
