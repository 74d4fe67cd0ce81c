"""Fit the weights of calibration.json to a typing replay, and validate them on other projects."""

import argparse
import asyncio
import json
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fim_lsp.benchmarks.typing_replay import TimedCompletion, TypingSimulator
from fim_lsp.common.logistic_regression import (
    FloatArray,
    compute_log_loss,
    fit_logistic_regression,
    predict_probabilities,
)
from fim_lsp.completion.context import CompletionContext
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.postprocess.confidence import ConfidenceFeatures
from fim_lsp.config.settings import Settings, load_settings
from fim_lsp.datasets.replay_samples import ReplaySample, select_replay_samples
from fim_lsp.engine.factory import start_engine
from fim_lsp.engine.protocol import Engine
from fim_lsp.retrieval.project import ProjectRegistry

L2_PENALTY = 3.0


class _CandidateRecorder:
    """A `CompletionClient` that records the features of each truncation candidate, and whether it was correct."""

    def __init__(self, runner: asyncio.Runner, engine: Engine, settings: Settings, directories: list[Path]) -> None:
        self._runner = runner
        self._engine = engine
        self._settings = settings
        self._projects = ProjectRegistry(lambda: map(str, directories))
        self.features: list[ConfidenceFeatures] = []
        self.labels: list[bool] = []

    def open_sample(self, sample: ReplaySample, prefix: str) -> None:
        project = self._projects.get_project(sample.path).wait_until_indexed()
        self._pipeline = CompletionPipeline(self._engine, self._settings, sample.path, project=project)
        self._sample = sample

    def request_completion(self, prefix: str, suffix: str, *, accepted: bool) -> TimedCompletion:
        result = self._runner.run(self._pipeline.complete(CompletionContext(prefix, suffix)))
        completion = result.completion
        *finished_lines, line_prefix = prefix.removeprefix(self._sample.text_above).split("\n")
        expected_line = self._sample.lines[len(finished_lines)]
        for candidate in result.truncation_candidates:
            if candidate.completion.text.strip() != line_prefix.strip():
                self.features.append(candidate.features)
                self.labels.append(expected_line.startswith(candidate.completion.text.rstrip()))
        if not completion:
            return TimedCompletion(0)
        return TimedCompletion(0, completion.apply_to_text(line_prefix, "")[0], completion.replaced_suffix_length)


def get_identity_weights() -> FloatArray:
    """Return the weights that leave the model's probability unchanged. The L2 penalty is centered on them."""
    return np.array([name == "log_odds" for name in ConfidenceFeatures._fields], float)


def _collect_candidates(
    runner: asyncio.Runner, engine: Engine, settings: Settings, directories: list[Path], samples_per_directory: int
) -> tuple[FloatArray, FloatArray]:
    """Replay typing in `directories`, and return the features and the labels of all truncation candidates."""
    recorder = _CandidateRecorder(runner, engine, settings, directories)
    simulator = TypingSimulator(recorder, pause_seconds=0)
    samples = select_replay_samples(directories, samples_per_directory * len(directories), seed=0)
    for sample in tqdm(samples, unit="sample"):
        simulator.replay_sample(sample)
    return np.array(recorder.features, float), np.array(recorder.labels, float)


async def _start_engine(settings: Settings) -> Engine:
    """This is a coroutine because `start_engine` needs a running event loop."""
    return start_engine(build_engine_config(settings), lambda _: None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", nargs="+", type=Path, required=True, metavar="DIRECTORY", help="training projects")
    parser.add_argument("--check", nargs="+", type=Path, required=True, metavar="DIRECTORY", help="validation projects")
    parser.add_argument("--places", type=int, default=40, help="samples per directory (default 40)")
    options = parser.parse_args()
    settings, _ = load_settings()

    with asyncio.Runner() as runner:
        engine = runner.run(_start_engine(settings))
        training_features, training_labels = _collect_candidates(runner, engine, settings, options.fit, options.places)
        features, labels = _collect_candidates(runner, engine, settings, options.check, options.places)
        model_name = runner.run(engine.wait_until_ready()).model
        runner.run(engine.close())

    fitted_weights = fit_logistic_regression(training_features, training_labels, get_identity_weights(), L2_PENALTY)
    fitted_weights = fitted_weights.round(2)
    print(json.dumps({model_name: dict(zip(ConfidenceFeatures._fields, fitted_weights, strict=True))}, indent=2))
    print(f"{len(training_labels)} training candidates; {len(labels)} for validation, {labels.mean():.1%} correct")
    for name, weights in (("uncalibrated", get_identity_weights()), ("calibrated", fitted_weights)):
        log_loss = compute_log_loss(features, labels, weights)
        mean_probability = predict_probabilities(features, weights).mean()
        print(f"{name}: log loss {log_loss:.4f}, mean predicted probability {mean_probability:.1%}")


if __name__ == "__main__":
    main()
