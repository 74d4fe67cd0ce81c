"""`fim-lsp eval edits` and `fim-lsp eval prose`: measure next-edit accuracy on code and on documentation."""

import asyncio
import json
from argparse import Namespace
from dataclasses import asdict

from tqdm import tqdm

from fim_lsp.cli.terminal import load_strict_settings, open_engine, open_seq2seq_engine
from fim_lsp.common.errors import UserError
from fim_lsp.common.tables import format_table
from fim_lsp.config.settings import Settings
from fim_lsp.datasets.documentation_edits import sample_documentation_examples
from fim_lsp.datasets.next_edit_cases import sample_next_edit_cases
from fim_lsp.evaluation.next_edit import suggest_by_find_and_replace
from fim_lsp.evaluation.summary import Estimate, estimate_mean, format_estimate
from fim_lsp.next_edit.pipeline import NextEditEngine

TABLE_CAPTION = "Percent (95% confidence interval) of the sample size"

# Keyed by (kind, metric), then by method. All three names are `--json` keys.
Results = dict[tuple[str, str], dict[str, list[float]]]


def run(options: Namespace) -> int:
    if options.versus or options.automatic or options.kinds:
        raise UserError("--versus, --automatic and --kinds apply only to the suites repo and humaneval.")
    evaluate_suite = _evaluate_code_edits if options.suite == "edits" else _evaluate_documentation_edits
    results = asyncio.run(evaluate_suite(options, load_strict_settings(options.flags)))
    report: dict[str, dict[str, dict[str, Estimate]]] = {}
    for (kind, metric), values_by_method in sorted(results.items()):
        estimates = {method: estimate_mean(values) for method, values in values_by_method.items()}
        report.setdefault(kind, {})[metric] = estimates

    if options.json:
        print(json.dumps({"flags": options.flags, "seed": options.seed, "kinds": report}, default=asdict, indent=2))
        return 0
    methods = list(dict.fromkeys(method for values_by_method in results.values() for method in values_by_method))
    rows = [["kind", "metric", *methods]]
    for kind, metrics in report.items():
        for metric, estimates in metrics.items():
            rows.append([kind, metric, *(format_estimate(estimates.get(method)) for method in methods)])
    print(f"{TABLE_CAPTION}\n")
    print(format_table(rows, left_aligned_column_count=2))
    return 0


async def _evaluate_code_edits(options: Namespace, settings: Settings) -> Results:
    results: Results = {}
    cases = sample_next_edit_cases(options.directories, options.sample, options.seed)
    async with open_engine(settings) as engine, open_seq2seq_engine(settings) as seq2seq_engine:
        next_edit_engine = NextEditEngine(engine, settings.follow_up_probability, seq2seq_engine)
        for case in tqdm(cases, unit="change", mininterval=1):
            suggestions_by_method = {
                "fim-lsp": await next_edit_engine.suggest_edits(case.edit_history, [case.snapshot]),
                "find and replace": suggest_by_find_and_replace(case),
            }
            for method, suggestions in suggestions_by_method.items():
                first_suggestion = suggestions[0] if suggestions else None
                for metric, value in case.score_suggestion(first_suggestion).items():
                    _record_result(results, "all", metric, method, value)
                    _record_result(results, case.kind, metric, method, value)
    return results


async def _evaluate_documentation_edits(options: Namespace, settings: Settings) -> Results:
    results: Results = {}
    async with open_engine(settings) as engine, open_seq2seq_engine(settings) as seq2seq_engine:
        engines_by_method = {"frozen": NextEditEngine(engine, settings.follow_up_probability)}
        if seq2seq_engine:
            engines_by_method["trained editor"] = NextEditEngine(engine, settings.follow_up_probability, seq2seq_engine)
        for kind, synthetic in (("real", False), ("made", True)):
            examples = sample_documentation_examples(
                options.directories, options.sample, options.seed, synthetic=synthetic
            )
            for example in tqdm(examples, kind, unit="block", mininterval=1):
                case = example.case
                suggestions_by_method = {
                    "copy": [],
                    "find and replace": suggest_by_find_and_replace(case, example.block.rows),
                }
                for method, method_engine in engines_by_method.items():
                    suggestions = await method_engine.suggest_edits(case.edit_history, [case.snapshot])
                    suggestions_by_method[method] = suggestions
                for method, suggestions in suggestions_by_method.items():
                    for metric, value in example.score_suggestions(suggestions):
                        _record_result(results, kind, metric, method, value)
    if not results:
        raise UserError(f"There are no documented functions in {', '.join(map(str, options.directories))}.")
    return results


def _record_result(results: Results, kind: str, metric: str, method: str, value: float) -> None:
    results.setdefault((kind, metric), {}).setdefault(method, []).append(value)
