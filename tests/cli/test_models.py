import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from fim_lsp.cli import memory_estimate
from fim_lsp.cli.model_inventory import ModelEntry
from fim_lsp.cli.tune import select_best_order
from tests.fakes.hub import run_mock_hub
from tests.support.models import save_tiny_tokenizer


def run_cli(*arguments, **variables):
    command = [sys.executable, "-m", "fim_lsp", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.fixture
def cache_variables(tmp_path):
    """Environment variables that put the hub cache and fim-lsp's cache in `tmp_path`."""
    return {"HF_HOME": f"{tmp_path}/hub", "HF_HUB_CACHE": f"{tmp_path}/hub/hub", "XDG_CACHE_HOME": f"{tmp_path}/cache"}


def find_listed_model(name, *flags, **variables):
    rows = json.loads(run_cli("models", "--json", *flags, **variables).stdout)
    return next((row for row in rows if row["model"] == name), None)


def test_downloaded_model_is_listed_until_it_is_removed(tiny_model, tmp_path, cache_variables, own_engines):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    (directory / "README.md").write_text("---\nlicense: other\nlicense_name: tiny-terms\n---\n")
    assert find_listed_model("test/tiny", **cache_variables) is None
    with run_mock_hub(directory) as (hub_variables, _):
        assert run_cli("models", "download", "test/tiny", **cache_variables, **hub_variables).returncode == 0
    run_cli("complete", f"{directory}/README.md:1:1", "--model", "test/tiny", "--device", "cpu", **cache_variables)
    row = find_listed_model("test/tiny", "--device", "cpu", **cache_variables)
    assert (row["licence"], row["fits"], row["has_weights"], row["fast"]) == ("tiny-terms", "CPU", True, True)
    assert row["own_bytes"] > 4e9 * row["billions"] > row["converted_bytes"] > 0
    assert run_cli("models", "list", **cache_variables).stdout.split("\n")[1].startswith("test/tiny  ")

    assert run_cli("models", "remove", "test/tiny", "--cache-only", **cache_variables).stdout.startswith("Freed")
    assert find_listed_model("test/tiny", "--device", "cpu", **cache_variables) == row | {"converted_bytes": 0}
    run_cli("models", "remove", "test/tiny", **cache_variables)
    assert find_listed_model("test/tiny", **cache_variables) is None
    assert list(tmp_path.glob("hub/hub/models--*")) == []
    assert "nothing to remove" in run_cli("models", "remove", "test/tiny", **cache_variables).stderr


def test_weights_of_a_model_without_fim_tokens_are_not_downloaded(tiny_model, tmp_path, cache_variables):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    save_tiny_tokenizer(directory, added_tokens=["<|endoftext|>"])
    with run_mock_hub(directory) as (hub_variables, requested_paths):
        result = run_cli("models", "download", "test/tiny", **cache_variables, **hub_variables)
    assert "no fill-in-the-middle" in result.stderr
    assert not any("safetensors" in path for path in requested_paths)


def test_removing_a_local_model_deletes_only_its_converted_weights(tiny_model, tmp_path, cache_variables, own_engines):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    run_cli("complete", f"{directory}/config.json:1:1", "--model", directory, "--device", "cpu", **cache_variables)
    assert find_listed_model(str(directory), "--model", directory, **cache_variables)["converted_bytes"] > 0
    assert run_cli("models", "remove", directory, **cache_variables).returncode == 0
    assert sorted(os.listdir(directory)) == sorted(os.listdir(tiny_model))
    assert list(tmp_path.glob("cache/*/weights/*")) == []


@pytest.mark.parametrize(
    ("entry", "expected_device"),
    [(ModelEntry(1.5), "GPU"), (ModelEntry(4, fast=True), "CPU"), (ModelEntry(4), "no"), (ModelEntry(), None)],
)
def test_memory_estimator_selects_the_device_for_a_6_gb_gpu_and_16_gb_of_ram(monkeypatch, entry, expected_device):
    monkeypatch.setattr(memory_estimate, "query_free_gpu_memory", lambda: {"gpu": 6e9})
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9))
    assert memory_estimate.MemoryEstimator("auto").select_device(entry) == expected_device


def test_tune_saves_an_order_that_overrides_an_incorrect_template_order(granite, tmp_path, config_file, own_engines):
    config_file.write_text(
        'prefix_tokens = 64\nsuffix_tokens = 32\n[families.wrong]\nlayout = "suffix-first"\n'
        'prefix = "<|fim_prefix|>"\nsuffix = "<|fim_suffix|>"\nmiddle = "<|fim_middle|>"'
    )
    (tmp_path / "a.py").write_text("x = 1\n")
    variables = {"XDG_DATA_HOME": str(tmp_path)}

    def get_prompt():
        return run_cli("complete", f"{tmp_path}/a.py:2:1", "--show-prompt", **variables).stdout

    assert get_prompt().startswith("<|fim_suffix|>")
    result = run_cli("models", "tune", "--sample", 20, **variables)
    assert get_prompt().startswith("<|fim_prefix|>"), result.stdout + result.stderr


def test_best_order_must_exceed_the_default_by_the_margin_and_reach_the_minimum_similarity():
    assert select_best_order({"anchored": 0.60, "spm": 0.63}, "anchored") == "anchored"
    assert select_best_order({"anchored": 0.60, "spm": 0.70}, "anchored") == "spm"
    assert select_best_order({"anchored": 0.10, "spm": 0.12}, "anchored") is None
