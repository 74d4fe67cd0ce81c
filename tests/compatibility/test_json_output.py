"""The keys of machine-readable output. `stats --json` is covered in test_stored_formats.py."""

import gzip
import json
from pathlib import Path

import psutil

from tests.compatibility.harness import NEW_SOURCE, OLD_SOURCE

ESTIMATE_KEYS = {"mean", "low", "high", "count"}


def test_complete_keys(installation):
    installation.write_source("app.py", "total = \n")
    result = installation.run_json_command("complete", "app.py:1:9", "--show-prompt", *installation.model_flags)
    assert {"text", "line", "start_column", "end_column", "model", "ms", "prompt"} <= result.keys()


def test_daemon_discovery_fields(installation):
    installation.write_source("app.py", "total = \n")
    installation.run_command("complete", "app.py:1:9", *installation.model_flags)

    paths = Path(installation.environment["XDG_RUNTIME_DIR"]).glob("fim-lsp*/*.json")
    records = [json.loads(path.read_text()) for path in paths]
    record = max((record for record in records if record["device"].endswith("cpu")), key=lambda record: record["pid"])

    expected_types = {"pid": int, "version": str, "secret": str, "windows": int, "model": str, "device": str}
    assert {name: type(record[name]) for name in expected_types} == expected_types
    assert psutil.pid_exists(record["pid"])
    assert str(record["pid"]) in installation.run_command("status").stdout


def test_edit_keys(installation):
    installation.write_source("old.py", OLD_SOURCE)
    installation.write_source("new.py", OLD_SOURCE.replace("users =", "accounts ="))
    edit = installation.run_json_command("edit", "old.py", "new.py", *installation.model_flags)[0]
    assert {"range", "newText"} <= edit.keys()
    assert edit["range"]["start"] == {"line": 4, "character": 11}


def test_models_keys(installation):
    rows = {row["model"]: row for row in installation.run_json_command("models", "list", "--device", "cpu")}
    expected = {"model", "billions", "licence", "fast", "has_weights", "own_bytes", "converted_bytes", "fits"}
    assert expected <= rows["ibm-granite/granite-4.0-350m"].keys()


def test_train_data_keys(installation):
    installation.write_source("app.py", NEW_SOURCE)
    output = installation.run_command("train", "data", ".", *installation.model_flags).stdout
    assert {"input_ids", "text"} <= json.loads(output.split("\n")[0]).keys()


def test_eval_repo_keys(installation, git_repository):
    flags = ["--sample", "2", "--automatic", "--min-probability", "0", "--versus", "layout=psm"]
    report = installation.run_json_command("eval", "repo", git_repository, *flags, *installation.model_flags)
    assert {"models", "flags", "versus", "seed", "kinds"} <= report.keys()
    assert {"rest-of-line", "arguments", "block", "docstring"} <= report["kinds"].keys()
    measures = {name: columns for kind in report["kinds"].values() for name, columns in kind.items()}
    assert {"exact", "similarity", "syntax errors", "shown", "blocks shown", "right"} <= measures.keys()
    for column in ("settings", "versus", "difference"):
        assert measures["exact"][column].keys() >= ESTIMATE_KEYS


def test_eval_humaneval_keys(installation):
    row = {
        "prompt": "def add(a, b):\n",
        "canonical_solution": "    return a + b\n",
        "suffix": "",
        "test": "def check(function):\n    assert function(1, 2) == 3\n",
        "entry_point": "add",
    }
    for name in ("SingleLineInfilling", "MultiLineInfilling", "RandomSpanInfilling", "RandomSpanInfillingLight"):
        path = installation.project_directory / f"HumanEval-{name}.jsonl.gz"
        path.write_bytes(gzip.compress(json.dumps(row).encode()))
    report = installation.run_json_command("eval", "humaneval", ".", *installation.model_flags)
    for kind in ("single-line", "multi-line", "random-span", "random-span-light"):
        assert report["kinds"][kind]["passes"]["settings"].keys() >= ESTIMATE_KEYS


def test_eval_edits_keys(installation, git_repository):
    flags = ["--sample", "2", "--follow-up-probability", "0", *installation.model_flags]
    report = installation.run_json_command("eval", "edits", git_repository, *flags)
    assert {"flags", "seed", "kinds"} <= report.keys()
    for measure in ("offered", "right", "precision", "part of a hunk"):
        for method in ("fim-lsp", "find and replace"):
            assert report["kinds"]["all"][measure][method].keys() >= ESTIMATE_KEYS


def test_eval_prose_keys(installation, git_repository):
    report = installation.run_json_command("eval", "prose", git_repository, "--sample", "4", *installation.model_flags)
    assert {"flags", "seed", "kinds"} <= report.keys()
    for measure in ("all blocks exact", "outdated blocks exact", "up-to-date sentences left alone"):
        for method in ("copy", "find and replace", "frozen"):
            assert report["kinds"]["made"][measure][method].keys() >= ESTIMATE_KEYS


def test_bench_keys(installation):
    # The replay types each character in five configurations, so these are the shortest lines that it selects.
    for name in ("first.py", "second.py"):
        installation.write_source(name, "\n" * 40 + "ab = c + d\nef = g + h\n")
    flags = ["--places", "2", "--pause-ms", "0", "--min-probability", "0", "--versus", "comments=false"]
    report = installation.run_json_command("bench", ".", *flags, *installation.model_flags)

    assert {"engine", "places", "versus", "fim-lsp, human typing", "one core busy"} <= report.keys()
    expected = {"key: p50 ms", "key: p95 ms", "key: requests", "line: p50 ms", "jump: p50 ms"}
    expected |= {"keystrokes saved %", "suggestions shown", "precision %"}
    expected |= {"initialize ms", "cold start ms", "second window ms", "import torch ms", "CPU ms in 0 idle seconds"}
    expected |= {"windows", "engines", "largest server, MB", "resident MB"}
    assert expected - report["fim-lsp"].keys() == set()
    assert {"landed: p50 ms", "landed: p95 ms", "back: p50 ms", "back: p95 ms"} <= report["visits"].keys()
