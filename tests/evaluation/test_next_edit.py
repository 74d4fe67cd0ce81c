from tests.training.cli_process import run_cli


def test_eval_edits_reports_a_directory_with_no_git_history(tmp_path):
    assert "has no change of 2 to 6 small hunks" in run_cli("eval", "edits", tmp_path).stderr
