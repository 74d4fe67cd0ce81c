"""Files from an earlier release still take effect. README.md says how each sample was generated."""

import hashlib
import json
import shutil

from tests.compatibility.harness import NEW_SOURCE, OLD_SOURCE, SAMPLES

ADAPTER_NAME = "project-20270108-925f86"


def install_text_sample(installation, name, destination):
    text = (SAMPLES / name).read_text("utf-8")
    text = text.replace("@MODEL@", installation.model_directory.as_posix())
    text = text.replace("@PROJECT@", installation.project_directory.as_posix())
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_text(text, "utf-8")


def install_adapter(installation):
    directory = installation.data_directory / "adapters" / ADAPTER_NAME
    shutil.copytree(SAMPLES / "adapters" / ADAPTER_NAME, directory)
    for name in ("adapter_config.json", "fim-lsp.json"):
        install_text_sample(installation, f"adapters/{ADAPTER_NAME}/{name}", directory / name)


def get_judge_path(installation):
    digest = hashlib.sha256(str(installation.model_directory).encode()).hexdigest()[:8]
    return installation.data_directory / "judges" / f"model-{digest}.json"


def request_completion(installation, *flags):
    installation.write_source("app.py", "before = 1\ntotal = \nafter = 2\n")
    return installation.run_json_command("complete", "app.py:2:9", "--show-prompt", *flags)


def test_statistics_are_reported(installation):
    shutil.copy(SAMPLES / "stats.sqlite3", installation.data_directory)
    (row,) = installation.run_json_command("stats", "--days", "1000000")
    expected = {"day": "2027-01-08", "language": "python", "shown": 1, "accepted": 1, "characters_saved": 8}
    assert row.items() >= (expected | {"median_ms": 32, "p95_ms": 32}).items()


def test_assigned_adapter_changes_the_completion(installation):
    install_adapter(installation)
    base_result = request_completion(installation, *installation.model_flags)
    install_text_sample(installation, "adapters.json", installation.data_directory / "adapters.json")
    adapted_result = request_completion(installation, *installation.model_flags)
    assert ADAPTER_NAME not in base_result["model"]
    assert ADAPTER_NAME in adapted_result["model"]
    assert adapted_result["text"] != base_result["text"]


def test_adapter_record_supplies_the_workspace_and_losses(installation):
    install_adapter(installation)
    installation.run_command("adapters", "use", ADAPTER_NAME)
    listing = installation.run_command("adapters").stdout
    for expected in (ADAPTER_NAME, installation.project_directory, installation.model_directory, "6.949", "3.586"):
        assert str(expected) in listing


def test_judge_decides_the_next_edit(installation):
    installation.write_source("old.py", OLD_SOURCE)
    installation.write_source("new.py", NEW_SOURCE)
    command = ["edit", "old.py", "new.py", "--follow-up-probability", "0.1", *installation.model_flags]
    assert installation.run_json_command(*command) == []
    install_text_sample(installation, "judge.json", get_judge_path(installation))
    (edit,) = installation.run_json_command(*command)
    assert (edit["range"]["start"]["line"], edit["newText"]) == (3, "load")


def test_every_stored_judge_feature_is_still_computed(installation, git_repository):
    """A weight for an unknown feature is silently ignored, so compare the names with those of a new judge."""
    installation.run_command("train", "judge", git_repository, *installation.model_flags)
    actual = json.loads(get_judge_path(installation).read_text())
    expected = json.loads((SAMPLES / "judge.json").read_text())
    assert expected.keys() <= actual.keys()
    assert expected["weights"].keys() - actual["weights"].keys() == set()


def test_tuned_layout_orders_the_prompt(installation):
    assert request_completion(installation, *installation.model_flags)["prompt"].startswith("<|fim_prefix|>")
    install_text_sample(installation, "layouts.json", installation.data_directory / "layouts.json")
    assert request_completion(installation, *installation.model_flags)["prompt"].startswith("<|fim_suffix|>")


def test_config_and_user_defined_family_build_the_prompt(installation):
    install_text_sample(installation, "config.toml", installation.config_path)
    installation.write_source(".fimprimer", "import shared_helpers\n")
    prompt = request_completion(installation)["prompt"]
    assert prompt.startswith("<|endoftext|><|fim_suffix|>")
    for expected in ("repository=project\n", "file=.fimprimer\nimport shared_helpers\n", "current=app.py\n"):
        assert expected in prompt
    assert prompt.index("before = 1") < prompt.index("<|fim_prefix|>") < prompt.index("after = 2")


def test_fimignore_excludes_a_file(installation):
    installation.write_source(".fimignore", "private.py\n")
    installation.write_source("private.py", "total = \n")
    result = installation.run_command("complete", "private.py:1:9", *installation.model_flags, check=False)
    assert result.returncode == 1
    assert ".fimignore" in result.stderr
