"""`fim-lsp stats`: print the usage statistics by day and language."""

import datetime
import json
from argparse import Namespace
from collections import Counter

from fim_lsp.common.errors import UserError
from fim_lsp.common.tables import format_table
from fim_lsp.lsp import statistics_store

# With underscores for spaces, these are also the `--json` keys.
HEADINGS = ["day", "language", "shown", "accepted", "characters saved", "median ms", "p95 ms"]


def run(options: Namespace) -> int:
    if options.days < 1:
        raise UserError(f"--days is {options.days}, but must be 1 or more.")
    first_day = datetime.date.fromordinal(max(1, datetime.date.today().toordinal() - options.days + 1))
    all_counts = statistics_store.read_counts(first_day.isoformat())
    rows = [_build_row(day, language, counts) for (day, language), counts in all_counts.items()]
    if options.json:
        keys = [heading.replace(" ", "_") for heading in HEADINGS]
        print(json.dumps([dict(zip(keys, row, strict=True)) for row in rows]))
    elif not rows:
        print(f"No suggestions since {first_day} in {statistics_store.get_database_path()}.")
    else:
        rows.append(_build_row("total", "", sum(all_counts.values(), Counter())))
        formatted_rows = [["" if cell is None else str(cell) for cell in row] for row in rows]
        print(format_table([HEADINGS, *formatted_rows], left_aligned_column_count=2))
    return 0


def _build_row(day: str, language: str, counts: Counter[str]) -> list[object]:
    return [
        day,
        language,
        counts[statistics_store.SHOWN],
        counts[statistics_store.ACCEPTED],
        counts[statistics_store.CHARACTERS],
        statistics_store.compute_latency_quantile_ms(counts, 0.5),
        statistics_store.compute_latency_quantile_ms(counts, 0.95),
    ]
