import gzip
import json

import pytest

from fim_lsp.cli.main import main
from fim_lsp.evaluation import humaneval

PROBLEM = {
    "prompt": 'def add(a, b):\n    """The sum of a and b."""\n',
    "canonical_solution": "    total = a + b\n",
    "suffix": "    return total\n",
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
    "entry_point": "add",
}


@pytest.mark.parametrize(
    "program", ["assert 0", "raise SystemExit(0)", "while True: pass", "x = bytearray(2 << 30)", "input()"]
)
def test_humaneval_program_fails_if_it_raises_exits_early_or_exceeds_a_limit(monkeypatch, program):
    assert humaneval.passes_tests("import math")
    monkeypatch.setattr(humaneval, "TIME_LIMIT_SECONDS", 2)
    assert not humaneval.passes_tests(program)


def test_eval_humaneval_compares_the_pass_rates_of_two_models(granite, tiny_model, tmp_path, capsys):
    (tmp_path / "HumanEval-SingleLineInfilling.jsonl.gz").write_bytes(gzip.compress(json.dumps(PROBLEM).encode()))
    arguments = ["eval", "humaneval", str(tmp_path), "--kinds", "single-line", "--versus", f"model={tiny_model}"]
    assert main([*arguments, "--json"]) == 0
    pass_rates = json.loads(capsys.readouterr().out)["kinds"]["single-line"]["passes"]
    assert [pass_rates[column]["mean"] for column in ("settings", "versus", "difference")] == [100, 0, 100]


def test_eval_humaneval_names_the_dataset_source_if_the_files_are_missing(tmp_path, capsys):
    assert main(["eval", "humaneval", str(tmp_path)]) == 1
    assert "human-eval-infilling" in capsys.readouterr().err
