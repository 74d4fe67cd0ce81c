"""`fim-lsp models tune`: evaluate each FIM segment order with the model, and save the best one."""

import asyncio
import dataclasses
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace
from tqdm import tqdm

import fim_lsp
from fim_lsp.cli.terminal import (
    load_strict_settings,
    open_engine,
    print_warning,
    validate_directories,
    validate_sample_count,
)
from fim_lsp.common.errors import UserError
from fim_lsp.common.tables import format_table
from fim_lsp.completion.prompt_builder import PromptBuilder
from fim_lsp.config.settings import Settings
from fim_lsp.evaluation.repository_infill import build_repository_trials, score_infill
from fim_lsp.evaluation.trial import InfillExample, Scores, Trial, run_infill
from fim_lsp.prompt.templates import FimOrder, FimTemplate
from fim_lsp.prompt.tuned_orders import save_tuned_order

# `psm` is omitted: `anchored` has the same segment order, and a much lower latency after a keystroke.
CANDIDATE_ORDERS: tuple[FimOrder, ...] = ("anchored", "spm", "suffix-first")
# A smaller gain over the template's default order is noise. An unsupported order loses far more than this.
MIN_SIMILARITY_MARGIN = 0.05
MIN_SIMILARITY = 0.2
MAX_OUTPUT_TOKENS = 32
METRIC_NAMES = ("exact", "similarity")


def run(options: Namespace) -> int:
    settings = load_strict_settings(options.flags)
    directory = options.directory or Path(fim_lsp.__file__).parent
    validate_directories([directory])
    validate_sample_count(options.sample)
    partial_line_trials = build_repository_trials([directory], ["rest-of-line"], options.sample, seed=0)
    trials = [_build_whole_line_trial(trial.hole) for trial in partial_line_trials]
    model_name, template, scores_by_order = asyncio.run(_evaluate_orders(trials, settings))

    rows = [["layout", *METRIC_NAMES]]
    for order, scores in scores_by_order.items():
        rows.append([order, *(f"{scores[name]:.0%}" for name in METRIC_NAMES)])
    print(f"{model_name}, on {len(trials)} examples\n\n{format_table(rows, left_aligned_column_count=1)}\n")

    similarity_by_order = {order: scores["similarity"] for order, scores in scores_by_order.items()}
    best_order = select_best_order(similarity_by_order, template.layout)
    if best_order is None:
        raise UserError("No layout works, so none was saved. The model may not be trained for fill-in-the-middle.")
    save_tuned_order(model_name, best_order)
    print(f"Saved the layout {best_order}. Editors use it for each file that you open from now on.")
    if settings.layout != "auto":
        print_warning(f"The setting `layout` is {settings.layout}, which takes precedence. Set it to auto.")
    return 0


def _build_whole_line_trial(example: InfillExample) -> Trial:
    """Mask the whole line of `example`. A model can finish a half-typed line in any order, even an unsupported one."""
    line_prefix = example.prefix.rpartition("\n")[2].lstrip()
    whole_line_example = dataclasses.replace(
        example, prefix=example.prefix.removesuffix(line_prefix), middle=line_prefix + example.middle
    )
    return Trial(whole_line_example, partial(score_infill, whole_line_example))


def select_best_order(similarity_by_order: dict[FimOrder, float], default_order: FimOrder) -> FimOrder | None:
    """Return the order with the highest similarity, or None if that is below `MIN_SIMILARITY`.

    `default_order` wins unless another order exceeds it by `MIN_SIMILARITY_MARGIN`.
    """
    adjusted_similarities = dict(similarity_by_order)
    if default_order in adjusted_similarities:
        adjusted_similarities[default_order] += MIN_SIMILARITY_MARGIN
    best_order = max(adjusted_similarities, key=lambda order: adjusted_similarities[order])
    return best_order if similarity_by_order[best_order] >= MIN_SIMILARITY else None


async def _evaluate_orders(trials: list[Trial], settings: Settings) -> tuple[str, FimTemplate, dict[FimOrder, Scores]]:
    """Return the model's name, its template, and the mean scores of each candidate order."""
    async with open_engine(settings) as engine:
        status = await engine.wait_until_ready()
        template = PromptBuilder.for_model(status, settings).template
        orders = CANDIDATE_ORDERS if template.middle else (template.layout,)
        scores_by_order = {}
        for order in orders:
            order_settings = replace(settings, layout=order, max_tokens=MAX_OUTPUT_TOKENS, similar_tokens=0)
            trial_scores = [
                trial.score(await run_infill(trial.hole, engine, order_settings))
                for trial in tqdm(trials, order, unit="example")
            ]
            scores_by_order[order] = {name: fmean(scores[name] for scores in trial_scores) for name in METRIC_NAMES}
        return status.model, template, scores_by_order
