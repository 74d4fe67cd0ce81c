import numpy as np
import pytest
from msgspec.structs import replace

from fim_lsp.benchmarks.calibration import get_identity_weights
from fim_lsp.common.logistic_regression import compute_log_loss, fit_logistic_regression
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends.registry import SMALL_MODEL
from fim_lsp.engine.protocol import FinishEvent, FinishReason, TextDelta
from tests.fakes.scripted_engine import READY_STATUS, apply_completion


class FixedProbabilityEngine:
    """Yields `deltas`, which are pairs of a text and its cumulative probability."""

    def __init__(self, deltas, model):
        self._deltas = deltas
        self._model = model

    async def wait_until_ready(self):
        return replace(READY_STATUS, model=self._model)

    async def generate(self, request):
        yield TextDelta(request.forced_prefix, 1.0)
        for text, probability in self._deltas:
            yield TextDelta(text, probability)
        yield FinishEvent(FinishReason.STOP)


def get_inserted_text(source, *deltas, path="a.py", model="other", **settings):
    result = apply_completion(
        CompletionPipeline(FixedProbabilityEngine(deltas, model), Settings(**settings), path), source
    )
    before, after = source.split("$0")
    return result and result.removeprefix(before).removesuffix(after)


@pytest.mark.parametrize(("min_probability", "expected"), [(0.25, "total + count"), (0.35, "total +"), (0.95, None)])
def test_uncalibrated_model_is_truncated_by_its_raw_probability(min_probability, expected):
    deltas = [("total", 0.9), (" +", 0.5), (" count", 0.3), ("\n", 0.3)]
    assert get_inserted_text("x = $0\n", *deltas, min_probability=min_probability) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("velocity = 1\n\n\n\n\nx = $0\n", "velocity"),
        ("speed = 1\nx = $0\n", None),  # the identifier is not in the document
        ("x = velocity\nx = $0\n", None),  # the line would duplicate its neighbour
    ],
)
def test_calibrated_probability_depends_on_the_completion_text(source, expected):
    deltas = [("velocity", 0.3), ("\n", 0.3)]
    assert get_inserted_text(source, *deltas, model=SMALL_MODEL) == expected
    assert get_inserted_text(source, *deltas) is None


@pytest.mark.parametrize(
    ("path", "source", "first_line", "body", "excess_output"),
    [
        ("a.py", "def f(x):\n    if x $0\n    g()\n", "is None:", "\n        return", "\n    g()\n"),
        ("a.py", "def f(x):\n    $0\n\nf()\n", "y = x", "\n    return y", "\n\nf()\n"),
        ("a.go", "package p\nfunc f() {\n\tif err $0\n\tg()\n}\n", "!= nil {", "\n\t\treturn\n\t}", "\n\tg()\n"),
    ],
)
def test_automatic_request_gets_a_block_only_if_it_is_probable(path, source, first_line, body, excess_output):
    def complete_block(block_probability, **settings):
        return get_inserted_text(
            source,
            (first_line + "\n", 0.9),
            (body[1:] + "\n", block_probability),
            (excess_output[1:], 0.1),
            path=path,
            **settings,
        )

    assert complete_block(0.6) == first_line + body
    assert complete_block(0.4) == complete_block(0.6, blocks=False) == first_line


def test_automatic_request_gets_no_block_that_is_invalid_or_already_has_a_body():
    assert get_inserted_text("if x $0\n", ("> 0:\n    return = 1\n", 1)) == "> 0:"
    assert get_inserted_text("if x $0\n    g()\n", ("> 0:\n    h()\n", 1)) == "> 0:"


def test_logistic_regression_recovers_the_weights_that_generated_the_data():
    rng = np.random.default_rng(0)
    expected_weights = get_identity_weights() + rng.uniform(-1, 1, len(get_identity_weights()))
    features = rng.normal(size=(20_000, len(expected_weights)))
    labels = rng.random(20_000) < 1 / (1 + np.exp(-features @ expected_weights))
    weights = fit_logistic_regression(features, labels, get_identity_weights(), 3.0)
    assert np.allclose(weights, expected_weights, atol=0.08)
    assert compute_log_loss(features, labels, weights) < compute_log_loss(features, labels, get_identity_weights())
