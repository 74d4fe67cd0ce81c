"""Compute metrics from a replay's counters, and format them as a table. The metric names are `bench --json` keys."""

from statistics import fmean

import numpy as np

from fim_lsp.benchmarks.typing_replay import ReplayCounters
from fim_lsp.common.tables import format_table

Metrics = dict[str, float]

PERCENTILES_BY_REQUEST_KIND = {
    "key": (50, 95),
    "key, empty": (50,),
    "line": (50,),
    "jump": (50,),
    "typed through": (50,),
    "move": (50,),
    "landed": (50, 95),
    "back": (50, 95),
}


def compute_metrics(counters: ReplayCounters) -> Metrics:
    metrics: Metrics = {}
    for request_kind, percentiles in PERCENTILES_BY_REQUEST_KIND.items():
        latencies_ms = counters.latencies_ms.get(request_kind)
        if not latencies_ms:
            continue
        for percentile in percentiles:
            metrics[f"{request_kind}: p{percentile} ms"] = float(np.percentile(latencies_ms, percentile))
        metrics[f"{request_kind}: requests"] = len(latencies_ms)
    if counters.character_count:
        metrics["keystrokes saved %"] = 100 * (1 - counters.keystroke_count / counters.character_count)
        metrics["suggestions shown"] = counters.shown_count
    if counters.shown_count:
        metrics["precision %"] = 100 * counters.correct_count / counters.shown_count
    if counters.accepted_lengths:
        metrics["mean accepted length"] = fmean(counters.accepted_lengths)
    return metrics


def compute_improvement_ratios(metrics: Metrics, baseline: Metrics) -> Metrics:
    """Return a ratio for each latency, throughput and percentage. Above 1, `metrics` is better than `baseline`."""
    names = [name for name in metrics if metrics[name] and baseline.get(name)]
    lower_is_better = {name: baseline[name] / metrics[name] for name in names if name.endswith(" ms")}
    higher_is_better = {name: metrics[name] / baseline[name] for name in names if name.endswith((" %", " tok/s"))}
    return lower_is_better | higher_is_better


def format_metrics_table(columns: dict[str, Metrics]) -> str:
    metric_names = dict.fromkeys(name for metrics in columns.values() for name in metrics)
    rows = [["", *columns]]
    for name in metric_names:
        rows.append([name, *(_format_number(metrics.get(name)) for metrics in columns.values())])
    return format_table(rows, left_aligned_column_count=1)


def _format_number(value: float | None) -> str:
    if value is None:
        return ""
    if value >= 100 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"
