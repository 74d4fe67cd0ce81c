"""`fim-lsp eval`: measure infill accuracy on repositories or on HumanEval. eval_edits.py runs the other suites."""

import asyncio
import json
from argparse import Namespace
from collections.abc import Collection
from dataclasses import asdict

from tqdm import tqdm

from fim_lsp.cli import eval_edits
from fim_lsp.cli.terminal import (
    load_strict_settings,
    load_versus_settings,
    open_engine,
    print_warning,
    validate_directories,
    validate_sample_count,
)
from fim_lsp.common.errors import UserError
from fim_lsp.common.tables import format_table
from fim_lsp.completion.context import Trigger
from fim_lsp.config.settings import Settings
from fim_lsp.evaluation.humaneval import DATASET_FILES, build_humaneval_trials
from fim_lsp.evaluation.repository_infill import TRIAL_KINDS, build_repository_trials
from fim_lsp.evaluation.summary import format_estimate, summarize_scores
from fim_lsp.evaluation.trial import Scores, Trial, run_infill, score_automatic_completion
from fim_lsp.retrieval.project import Project, ProjectRegistry


def run(options: Namespace) -> int:
    validate_directories(options.directories)
    validate_sample_count(options.sample)
    if options.suite in ("edits", "prose"):
        return eval_edits.run(options)
    settings = load_strict_settings(options.flags)
    versus_settings = load_versus_settings(options) if options.versus else None
    trials = _build_trials(options)
    projects = _index_projects(trials, options) if options.suite == "repo" else {}
    trigger = Trigger.AUTOMATIC if options.automatic else Trigger.INVOKED

    model_name, scores = asyncio.run(_run_trials(trials, settings, projects, trigger))
    model_names = [model_name]
    versus_scores_by_kind = {}
    if versus_settings:
        model_name, versus_scores = asyncio.run(_run_trials(trials, versus_settings, projects, trigger))
        model_names.append(model_name)
        versus_scores_by_kind = _group_scores_by_kind(trials, versus_scores)
    report = {
        kind: summarize_scores(kind_scores, versus_scores_by_kind.get(kind))
        for kind, kind_scores in _group_scores_by_kind(trials, scores).items()
    }

    if options.json:
        metadata = {"models": model_names, "flags": options.flags, "versus": options.versus, "seed": options.seed}
        print(json.dumps(metadata | {"kinds": report}, default=asdict, indent=2))
        return 0
    columns = ["settings", "versus", "difference"] if options.versus else ["settings"]
    rows = [["kind", "metric", *columns]]
    for kind, metrics in report.items():
        for metric, estimates in metrics.items():
            rows.append([kind, metric, *(format_estimate(estimates.get(column)) for column in columns)])
    print(" versus ".join(model_names), *options.versus)
    print(f"{eval_edits.TABLE_CAPTION}\n")
    print(format_table(rows, left_aligned_column_count=2))
    return 0


def _build_trials(options: Namespace) -> list[Trial]:
    if options.suite == "repo":
        kinds = _parse_kinds(options.kinds, TRIAL_KINDS)
        trials = build_repository_trials(options.directories, kinds, options.sample, options.seed)
        if missing_kinds := set(kinds) - {trial.hole.kind for trial in trials}:
            print_warning(f"There are no examples of these kinds: {', '.join(sorted(missing_kinds))}.")
        return trials
    if len(options.directories) > 1:
        raise UserError(f"humaneval takes one directory, not {len(options.directories)}.")
    kinds = _parse_kinds(options.kinds, DATASET_FILES)
    return build_humaneval_trials(options.directories[0], kinds, options.sample, options.seed)


def _parse_kinds(flag_value: str, valid_kinds: Collection[str]) -> list[str]:
    """Return the distinct kinds in the comma-separated `flag_value`, or all of `valid_kinds` if it is empty."""
    kinds = list(dict.fromkeys(flag_value.split(",") if flag_value else valid_kinds))
    for kind in kinds:
        if kind not in valid_kinds:
            raise UserError(f"There is no kind {kind!r}. There are: {', '.join(valid_kinds)}.")
    return kinds


def _index_projects(trials: list[Trial], options: Namespace) -> dict[str, Project]:
    """Return the fully indexed project of each trial, keyed by the path of the trial's file."""
    registry = ProjectRegistry(lambda: map(str, options.directories), warn=print_warning)
    return {trial.hole.path: registry.get_project(trial.hole.path).wait_until_indexed() for trial in trials}


async def _run_trials(
    trials: list[Trial], settings: Settings, projects: dict[str, Project], trigger: Trigger
) -> tuple[str, list[Scores]]:
    """Return the model's display name, and the scores of each trial."""
    async with open_engine(settings) as engine:
        model_name = (await engine.wait_until_ready()).display_name
        all_scores = []
        for trial in tqdm(trials, desc=model_name, unit="example", mininterval=1):
            example = trial.hole
            completed_text = await run_infill(example, engine, settings, projects.get(example.path), trigger)
            scores = trial.score(completed_text)
            if trigger is Trigger.AUTOMATIC:
                scores = scores | score_automatic_completion(example, completed_text)
            all_scores.append(scores)
        return model_name, all_scores


def _group_scores_by_kind(trials: list[Trial], all_scores: list[Scores]) -> dict[str, list[Scores]]:
    scores_by_kind: dict[str, list[Scores]] = {}
    for trial, scores in zip(trials, all_scores, strict=True):
        scores_by_kind.setdefault(trial.hole.kind, []).append(scores)
    return scores_by_kind
