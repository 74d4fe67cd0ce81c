import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from fim_lsp.cli.main import main
from fim_lsp.common.errors import UserError
from fim_lsp.lsp import statistics_store

FORMAT_1_SQL = """
CREATE TABLE counts (day TEXT, language TEXT, name TEXT, count INTEGER, PRIMARY KEY (day, language, name));
INSERT INTO counts VALUES ('2027-01-04', 'go', 'shown', 3), ('2027-01-04', 'go', 'accepted', 2),
    ('2027-01-04', 'go', 'characters', 25), ('2027-01-04', 'go', 'latency_ms_40', 2),
    ('2027-01-04', 'go', 'latency_ms_520', 1);
PRAGMA user_version = 1;
"""


@pytest.fixture(autouse=True)
def database_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    statistics_store.get_database_path().parent.mkdir()
    return statistics_store.get_database_path()


def execute_sql(database_path, script):
    with closing(sqlite3.connect(database_path)) as database:
        database.executescript(script)


def test_stats_command_reads_a_format_1_database(database_path, capsys):
    execute_sql(database_path, FORMAT_1_SQL)
    assert main(["stats", "--days", "9999999"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split() == ["2027-01-04", "go", "3", "2", "25", "40", "520"]


def test_concurrent_writers_lose_no_counts():
    code = (
        "from fim_lsp.lsp.statistics_store import CounterKey, add_counts\n"
        "for _ in range(25): add_counts({CounterKey('2027-01-04', 'go', 'shown'): 1})"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert statistics_store.read_counts("") == {("2027-01-04", "go"): Counter(shown=100)}


@pytest.mark.parametrize(
    ("make_unusable", "cause"),
    [
        (lambda database_path: execute_sql(database_path, "PRAGMA user_version = 2"), "newer fim-lsp"),
        (lambda database_path: database_path.write_text("not a database" * 20), "not a database"),
    ],
)
def test_unusable_database_is_reported_and_not_modified(database_path, make_unusable, cause):
    make_unusable(database_path)
    content = database_path.read_bytes()
    with pytest.raises(UserError, match=f"stats.sqlite3.*{cause}"):
        statistics_store.add_counts({statistics_store.make_key_for_today("go", statistics_store.SHOWN): 1})
    assert database_path.read_bytes() == content


def test_stats_command_without_a_database_creates_none(database_path, capsys):
    assert main(["stats"]) == 0
    assert "No suggestions" in capsys.readouterr().out and not database_path.exists()
