"""Estimates, for each truncation of the output, the probability that it matches what the user will type."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from fim_lsp.common.logistic_model import predict_probability
from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.postprocess.stop_rules import find_truncation_offset
from fim_lsp.completion.raw_completion import RawCompletion
from fim_lsp.completion.stream import CompletionStream
from fim_lsp.engine.protocol import FinishEvent, FinishReason
from fim_lsp.retrieval.similar_code import IDENTIFIER_PATTERN

# How many lines above and below the cursor the `repeats_neighbour` feature compares.
NEIGHBOUR_LINE_COUNT = 3
# The model's probability is clamped to [PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON].
PROBABILITY_EPSILON = 0.001
# How far before the cursor to search for the start of a partly typed identifier.
MAX_IDENTIFIER_LENGTH = 80
_UNCALIBRATED_WEIGHTS = {"log_odds": 1.0}


class ConfidenceFeatures(NamedTuple):
    """The inputs of the logistic regression. The field names are the keys in calibration.json."""

    bias: float
    log_odds: float
    is_complete: bool
    ends_in_space: bool
    ends_in_comment: bool
    has_unknown_name: bool
    repeats_neighbour: bool


@dataclass(frozen=True)
class TruncationCandidate:
    completion: CompletionCandidate
    features: ConfidenceFeatures

    def estimate_probability(self, model_name: str) -> float:
        """Return the calibrated probability, or the model's own if calibration.json lacks `model_name`."""
        weights = _load_calibration_weights().get(model_name, _UNCALIBRATED_WEIGHTS)
        return predict_probability(weights, self.features._asdict())


def list_truncation_candidates(
    stream: CompletionStream, full_completion: CompletionCandidate, is_known_identifier: Callable[[str], bool]
) -> list[TruncationCandidate]:
    """Return `full_completion`, then each truncation of it at a word boundary, longest first."""
    raw = stream.raw_completion
    max_length = min(len(full_completion.text), len(raw.text))
    # For each delta, the offset at which the text would be truncated if low confidence had stopped decoding there.
    truncation_offsets = [
        find_truncation_offset(
            RawCompletion(raw.window, raw.text[:length]), FinishEvent(FinishReason.LOW_CONFIDENCE, raw.text[length])
        )
        for length, _ in reversed(stream.cumulative_probabilities)
        if length < max_length
    ]
    completions = [full_completion]
    for offset in dict.fromkeys(truncation_offsets):
        if offset > raw.cursor_offset:
            completions.append(CompletionCandidate(raw.text[:offset], is_complete=False))
    return [build_truncation_candidate(stream, completion, is_known_identifier) for completion in completions]


def build_truncation_candidate(
    stream: CompletionStream, completion: CompletionCandidate, is_known_identifier: Callable[[str], bool]
) -> TruncationCandidate:
    """Compute the features of `completion`, which was read from `stream`."""
    window = stream.raw_completion.window
    cursor_offset = stream.raw_completion.cursor_offset
    text = completion.text

    probability = stream.get_cumulative_probability(len(text))
    probability = min(1 - PROBABILITY_EPSILON, max(PROBABILITY_EPSILON, probability))
    final_literal = RawCompletion(window, text).find_enclosing_literal(len(text))
    partial_identifier = re.findall(r"\w*$", text[:cursor_offset][-MAX_IDENTIFIER_LENGTH:])[0]
    identifiers = IDENTIFIER_PATTERN.findall(text, cursor_offset - len(partial_identifier))
    lines_above = window.lines_above.split("\n")[-NEIGHBOUR_LINE_COUNT - 1 :]
    lines_below = window.suffix.split("\n")[1 : NEIGHBOUR_LINE_COUNT + 1]

    features = ConfidenceFeatures(
        bias=1.0,
        log_odds=math.log(probability / (1 - probability)),
        is_complete=completion.is_complete,
        ends_in_space=text.endswith(" "),
        ends_in_comment=bool(final_literal and final_literal.syntax.is_comment),
        has_unknown_name=not all(map(is_known_identifier, identifiers)),
        repeats_neighbour=completion.is_complete and text.strip() in map(str.strip, lines_above + lines_below),
    )
    return TruncationCandidate(completion, features)


@cache
def _load_calibration_weights() -> dict[str, dict[str, float]]:
    """Return the feature weights by model name, as `python -m fim_lsp.benchmarks.calibration` prints them."""
    return json.loads(files(__package__).joinpath("calibration.json").read_bytes())
