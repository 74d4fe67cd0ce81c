"""A small-scale test of the claim of Bavarian et al. (2022) that FIM training does not increase left-to-right loss.

python -m fim_lsp.training.fim_for_free DIRECTORY... --plot fim.png

It requires the extras `train` and `plot`.
"""

import argparse
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fim_lsp.common.errors import UserError
from fim_lsp.common.tables import format_table
from fim_lsp.config.settings import Settings
from fim_lsp.datasets.corpus import Corpus
from fim_lsp.training.base_model import BaseModel
from fim_lsp.training.fim_transform import FimTransform, FimTransformConfig, pack_examples
from fim_lsp.training.lora import LoraTrainer
from fim_lsp.training.losses import Losses, compute_infill_losses, compute_left_to_right_losses, compute_mean_loss
from fim_lsp.training.time_limit import Budget

FIM_RATES = (0.0, 0.5)
TRANSFORM_CONFIG = FimTransformConfig(rate=0, cuts="characters", layouts=("psm", "spm"), length=256, seed=0)
LEARNING_RATE = 1e-3
BOOTSTRAP_RESAMPLE_COUNT = 2000

# The held-out losses of one adapter, by task name.
LossesByTask = dict[str, Losses]


def train_and_measure_losses(
    base_model: BaseModel, corpus: Corpus, fim_rate: float, token_count: int, document_count: int
) -> LossesByTask:
    """Train an adapter on `token_count` tokens, and measure each task on `document_count` held-out documents."""
    training_paths, held_out_paths = corpus.split_held_out()
    trainer = LoraTrainer(base_model, TRANSFORM_CONFIG.seed)
    transform = FimTransform(base_model, replace(TRANSFORM_CONFIG, rate=fim_rate))
    budget = Budget(math.inf, token_count)
    with tempfile.TemporaryDirectory() as checkpoint_directory:
        trainer.train_adapter(
            lambda: pack_examples(transform.iterate_epochs(training_paths), TRANSFORM_CONFIG.length),
            budget,
            LEARNING_RATE,
            Path(checkpoint_directory),
        )
    if budget.is_interrupted:
        raise KeyboardInterrupt
    loss_arguments = (trainer, base_model, TRANSFORM_CONFIG, held_out_paths, document_count)
    return {
        "left to right": compute_left_to_right_losses(*loss_arguments),
        "infilling, PSM": compute_infill_losses(*loss_arguments, layouts=("psm",)),
        "infilling, SPM": compute_infill_losses(*loss_arguments, layouts=("spm",)),
    }


def format_relative_change(without_fim: Losses, with_fim: Losses) -> str:
    """Format the change in total loss in percent, with a 95% interval from a paired bootstrap over the documents."""
    document_count = len(without_fim)
    # Shape: (2, document_count).
    nats = np.array([[loss for loss, _ in losses] for losses in (without_fim, with_fim)])
    resample_indices = np.random.default_rng(0).integers(
        document_count, size=(BOOTSTRAP_RESAMPLE_COUNT, document_count)
    )
    # Shape: (2, BOOTSTRAP_RESAMPLE_COUNT).
    resample_totals = nats[:, resample_indices].sum(2)
    low, high = 100 * (np.percentile(resample_totals[1] / resample_totals[0], [2.5, 97.5]) - 1)
    change = 100 * (nats[1].sum() / nats[0].sum() - 1)
    return f"{change:+.1f}% ({low:+.1f} to {high:+.1f})"


def format_loss_table(results: list[LossesByTask]) -> str:
    """Format one row per task. `results` has one item for each of FIM_RATES."""
    rows = [["loss", *(f"FIM rate {fim_rate:g}" for fim_rate in FIM_RATES), "change"]]
    for task in results[0]:
        task_losses = [result[task] for result in results]
        mean_losses = [f"{compute_mean_loss(losses):.3f}" for losses in task_losses]
        rows.append([task, *mean_losses, format_relative_change(*task_losses)])
    return format_table(rows, left_aligned_column_count=1)


def plot_losses(results: list[LossesByTask], title: str, output_path: Path) -> None:
    """Save a bar chart. `results` has one item for each of FIM_RATES."""
    figure = Figure(figsize=(7.6, 3.2), layout="constrained")
    axes = figure.subplots()
    positions = np.arange(len(results[0]))
    for offset, fim_rate, result in zip((-0.2, 0.2), FIM_RATES, results, strict=True):
        mean_losses = [compute_mean_loss(losses) for losses in result.values()]
        bars = axes.bar(positions + offset, mean_losses, width=0.38, label=f"FIM rate {fim_rate:g}")
        axes.bar_label(bars, fmt="%.3f")
    labels = [f"{task}\n{format_relative_change(*(result[task] for result in results))}" for task in results[0]]
    axes.set_xticks(positions, labels)
    axes.set(title=title, ylabel="held-out loss, nats per token", ymargin=0.12)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(output_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument("--plot", type=Path, required=True, metavar="FILE")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a model that has no FIM tokens")
    parser.add_argument("--tokens", type=int, default=60_000, help="the number of training tokens for each FIM rate")
    parser.add_argument("--documents", type=int, default=60, help="the number of held-out documents for each loss")
    options = parser.parse_args()
    if not options.plot.parent.is_dir():
        raise UserError(f"--plot is {options.plot}, but {options.plot.parent} is not a directory.")
    corpus = Corpus.from_directories(options.directories, TRANSFORM_CONFIG.seed)
    base_model = BaseModel.from_settings(Settings(model=options.model), lambda _: None, include_weights=True)
    results = [
        train_and_measure_losses(base_model, corpus, fim_rate, options.tokens, options.documents)
        for fim_rate in FIM_RATES
    ]
    print(format_loss_table(results))
    plot_losses(results, f"{Path(base_model.name).name}, after {options.tokens:,} tokens", options.plot)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
