import json

from fim_lsp.training.reranker import fit_reranker_weights
from tests.datasets.sample_projects import MEMBER_RENAME_TEMPLATE, create_rename_repository
from tests.training.cli_process import run_cli


def test_reranker_fit_gives_a_large_weight_only_to_the_predictive_feature():
    samples = [({"bias": 1, "sign": index % 2, "noise": index % 3}, bool(index % 2)) for index in range(120)]
    weights = fit_reranker_weights(samples)
    assert weights["sign"] > 3
    assert abs(weights["noise"]) < 0.5


def test_train_judge_fits_a_reranker_for_any_model_and_eval_edits_uses_it(
    tiny_model, tmp_path, tmp_path_factory, monkeypatch, own_engines
):
    repository = create_rename_repository(tmp_path_factory.mktemp("members"), MEMBER_RENAME_TEMPLATE)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    def measure_rename_accuracy():
        report = json.loads(run_cli("eval", "edits", repository, "--json", "--model", tiny_model).stdout)
        return {method: estimate["mean"] for method, estimate in report["kinds"]["renames"]["right"].items()}

    assert "too few" in run_cli("train", "judge", repository, "--sample", 2, "--model", tiny_model).stderr
    accuracy_before = measure_rename_accuracy()
    assert accuracy_before["fim-lsp"] == 0
    assert accuracy_before["find and replace"] == 100
    assert run_cli("train", "judge", repository, "--model", tiny_model).returncode == 0
    assert measure_rename_accuracy()["fim-lsp"] == 100
