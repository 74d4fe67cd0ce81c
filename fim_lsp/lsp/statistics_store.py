"""Usage counters by day and language. They are stored in SQLite, so several servers can write concurrently."""

import datetime
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import get_data_directory

FORMAT_VERSION = 1
# Counter names, as stored in the database.
SHOWN = "shown"
ACCEPTED = "accepted"
CHARACTERS = "characters"
_LATENCY_PREFIX = "latency_ms_"


class CounterKey(NamedTuple):
    day: str
    language: str
    name: str


def make_key_for_today(language: str, name: str) -> CounterKey:
    return CounterKey(datetime.date.today().isoformat(), language, name)


def get_latency_counter_name(latency_ms: float) -> str:
    """Return the name of the histogram bin for `latency_ms`, which is rounded to two significant digits."""
    rounded_ms = float(f"{latency_ms:.2g}")
    return f"{_LATENCY_PREFIX}{rounded_ms:.0f}"


def compute_latency_quantile_ms(counts: Mapping[str, int], quantile: float) -> int | None:
    """Return the `quantile` (0 to 1) of the latency histogram in `counts`, or None if it has no bins."""
    bins = sorted(
        (int(name.removeprefix(_LATENCY_PREFIX)), count)
        for name, count in counts.items()
        if name.startswith(_LATENCY_PREFIX)
    )
    remaining_count = quantile * sum(count for _, count in bins)
    for latency_ms, count in bins:
        remaining_count -= count
        if remaining_count <= 0:
            return latency_ms
    return None


def get_database_path() -> Path:
    return get_data_directory() / "stats.sqlite3"


def add_counts(counts: Mapping[CounterKey, int]) -> None:
    with _open_database() as database:
        database.executemany(
            "INSERT INTO counts VALUES (?, ?, ?, ?) ON CONFLICT (day, language, name) "
            "DO UPDATE SET count = count + excluded.count",
            [(*key, count) for key, count in counts.items()],
        )


def read_counts(first_day: str) -> dict[tuple[str, str], Counter[str]]:
    """Return the counters from `first_day` (an ISO date) on, keyed and sorted by day and language."""
    rows: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    if get_database_path().exists():
        with _open_database() as database:
            query = "SELECT day, language, name, count FROM counts WHERE day >= ? ORDER BY day, language"
            for day, language, name, count in database.execute(query, [first_day]):
                rows[day, language][name] = count
    return rows


@contextmanager
def _open_database() -> Iterator[sqlite3.Connection]:
    path = get_database_path()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=10)) as database, database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise UserError(f"{path} has format {version}, from a newer fim-lsp. Upgrade this one.")
            if version == 0:
                database.executescript(
                    "BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS counts "
                    "(day TEXT, language TEXT, name TEXT, count INTEGER, PRIMARY KEY (day, language, name)); "
                    f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
                )
            yield database
    except (OSError, sqlite3.Error) as error:
        raise UserError(f"Cannot use the statistics in {path}: {error}. If it is damaged, delete it.") from error
