import asyncio
from pathlib import Path

import pytest

from fim_lsp.cli.main import main
from fim_lsp.config.settings import Settings
from fim_lsp.evaluation.repository_infill import build_repository_trials, score_infill
from fim_lsp.evaluation.trial import InfillExample, run_infill
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.retrieval.project import ProjectRegistry
from tests.datasets.sample_projects import commit_all_files, run_git
from tests.fakes.scripted_engine import ScriptedEngine
from tests.support.projects import write_files

PROJECT_FILES = {
    "shapes.py": "def area(w, h):\n    return w * h\n",
    "app.py": 'from shapes import area\n\ndef café(w):\n    """Größe."""\n    a = area(w, 2)\n    return a\n',
    "sum.go": "package p\n\nfunc Total(xs []int) int {\n\tt := len(xs)\n\treturn t\n}\n",
    "use.ts": "/** Says hello. */\nfunction hello() {\n  const a = 1\n  greet(a)\n}\n",
}


@pytest.fixture
def project_directory(tmp_path):
    """PROJECT_FILES, saved with a byte order mark and CRLF line endings."""
    for name, text in PROJECT_FILES.items():
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    return tmp_path


@pytest.mark.parametrize(
    ("kind", "expected_middles"),
    [
        ("arguments", {"w, 2", "xs", "a"}),
        ("block", {"a = area(w, 2)\n    return a", "t := len(xs)\n\treturn t", "const a = 1\n  greet(a)"}),
        ("docstring", {"Größe.", "Says hello."}),
        ("import", {"shapes import area"}),
        ("foreign-name", {"area(w, 2)"}),
    ],
)
def test_each_trial_kind_masks_the_expected_spans(project_directory, kind, expected_middles):
    trials = build_repository_trials([project_directory], [kind], 99, seed=0)
    assert {trial.hole.middle for trial in trials} == expected_middles


def test_infill_examples_are_determined_by_the_seed(project_directory):
    def sample_examples(seed):
        return [trial.hole for trial in build_repository_trials([project_directory], ["rest-of-line"], 8, seed)]

    assert sample_examples(seed=1) == sample_examples(seed=1)
    assert sample_examples(seed=1) != sample_examples(seed=2)


def test_original_text_of_an_infill_example_gets_a_perfect_score(project_directory):
    trials = build_repository_trials([project_directory], ["rest-of-line"], 8, seed=1)
    assert trials
    for trial in trials:
        assert trial.hole.original_text == PROJECT_FILES[Path(trial.hole.path).name]
        assert trial.score(trial.hole.original_text) == {"exact": True, "similarity": 1, "syntax errors": False}


@pytest.mark.parametrize(
    ("model_output", "expected_scores"),
    [
        ("w, 2)", {"exact": True, "similarity": 1, "syntax errors": False}),
        ("w, 3)", {"exact": False, "similarity": 0.75, "syntax errors": False}),
        ("w, ,)", {"exact": False, "similarity": 0.75, "syntax errors": True}),
        ("", {"exact": False, "similarity": 0}),
    ],
)
def test_score_infill_reports_exact_match_similarity_and_syntax_errors(model_output, expected_scores):
    example = InfillExample("arguments", "a.py", "a = area(", "w, 2", ")\n", is_single_line=True)
    completed_text = asyncio.run(run_infill(example, ScriptedEngine(model_output), Settings()))
    assert score_infill(example, completed_text) == expected_scores


def test_masked_span_never_leaks_into_the_prompt(tmp_path):
    lines = [f"result_{index} = compute(first_{index}, SECRET_{index}_END)\n" for index in range(200)]
    files = {"a.py": "".join(lines), "b.py": "result_x = compute(first_x, 1)\n", ".fimprimer": "".join(lines[:9])}
    write_files(tmp_path, files)
    engine = ScriptedEngine("x")
    project_registry = ProjectRegistry(lambda: [str(tmp_path)])
    trials = build_repository_trials([tmp_path], ["arguments"], 999, seed=0)
    for trial in trials:
        project = project_registry.get_project(trial.hole.path).wait_until_indexed()
        asyncio.run(run_infill(trial.hole, engine, Settings(), project))
        assert trial.hole.middle not in render_prompt(engine.requests[-1].prompt, "")
    assert len(trials) == 192


def test_after_edits_example_uses_the_other_additions_of_its_commit_as_recent_edits(tmp_path):
    first_text = "".join(f"a{index} = 1\n" for index in range(9))
    second_text = "".join(f"b{index} = 2\n" for index in range(9))
    run_git(tmp_path, "init")
    write_files(tmp_path, {"a.py": first_text, "b é.py": second_text})
    commit_all_files(tmp_path)
    write_files(tmp_path, {"a.py": first_text + "LIMIT = 5\n", "b é.py": second_text + "cap = LIMIT + 1\n"})
    commit_all_files(tmp_path)
    (trial,) = build_repository_trials([tmp_path], ["after-edits"], 9, seed=0)
    assert "cap = LIMIT + 1".endswith(trial.hole.middle)
    assert [edit.text for edit in trial.hole.recent_edits] == ["LIMIT = 5\n"]


def test_eval_repo_prints_a_table_of_metrics_by_kind(granite, project_directory, capsys):
    assert main(["eval", "repo", str(project_directory), "--kinds", "import"]) == 0
    assert capsys.readouterr().out.splitlines()[4].split()[:2] == ["import", "exact"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["."], "no infill examples"),
        (["nowhere"], "not a directory"),
        ([".", "--kinds", "loops"], "There are: rest-of-line"),
        ([".", "--versus", "psm"], "SETTING=VALUE"),
        ([".", "--versus", "layuot=psm"], "did you mean `layout`"),
    ],
)
def test_eval_repo_reports_invalid_arguments(tmp_path, monkeypatch, capsys, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    assert main(["eval", "repo", *arguments]) == 1
    assert expected_message in capsys.readouterr().err
