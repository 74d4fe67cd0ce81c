"""Prediction with a logistic model. It does not import NumPy, because the server imports it at startup."""

import math
from collections.abc import Mapping

# math.exp overflows a little above this.
MAX_EXPONENT = 709.0


def compute_sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(min(-logit, MAX_EXPONENT)))


def predict_probability(weights: Mapping[str, float], features: Mapping[str, float]) -> float:
    """`weights` and `features` are keyed by feature name. A name that only one of them has contributes nothing."""
    return compute_sigmoid(sum(weight * features.get(name, 0) for name, weight in weights.items()))
