"""End-to-end tests: `fim-lsp train fim` trains adapters for a tiny model, and the language server loads them."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from platformdirs import user_cache_path

from fim_lsp.benchmarks.lsp_client import INVOKED, SERVER_COMMAND, LspClient
from fim_lsp.cli.main import main
from fim_lsp.common.storage import get_data_directory
from fim_lsp.config.adapter_assignments import (
    assign_adapter,
    get_adapters_directory,
    get_assignments_path,
    list_adapter_names,
    list_converted_directories,
    load_assignments,
)
from fim_lsp.models.lora import LoraAdapter
from tests.support.models import save_tiny_model, save_tiny_tokenizer
from tests.support.projects import write_files
from tests.training.cli_process import CLI_COMMAND, run_cli

BASE_FLAGS = ["--device", "cpu", "--length", "96", "--holes", "12", "--learning-rate", "0.01", "--similar-tokens", "0"]
WORKSPACE_FILES = {
    f"part{index}.py": "".join(f"zebra = graze(herd)\nn{index}{row}_of_the_file = 0\n" for row in range(12))
    for index in range(10)
}


@pytest.fixture(scope="module")
def root_directory(tmp_path_factory):
    """Contains model/, which has no FIM tokens, workspace/, and data/, which has the workspace's trained adapter."""
    directory = tmp_path_factory.mktemp("träining directory")
    save_tiny_model(directory / "model", "llama")
    save_tiny_tokenizer(directory / "model", added_tokens=["<|endoftext|>", "<x>", "<y>", "<z>"])
    write_files(directory / "workspace", WORKSPACE_FILES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(directory / "data"))
        result = run_cli(*build_train_arguments(directory / "workspace", directory / "model", "--epochs", "6"))
        assert result.returncode == 0, result.stderr
        assert "is switched on for" in result.stdout
        assert "new adapter" in result.stdout
        yield directory


@pytest.fixture
def workspace(root_directory):
    return root_directory / "workspace"


@pytest.fixture
def model_directory(root_directory):
    return root_directory / "model"


@pytest.fixture
def isolated_data_directory(root_directory, tmp_path, monkeypatch):
    """Points XDG_DATA_HOME to a copy of data/, for a test that modifies the adapters."""
    shutil.copytree(root_directory / "data", tmp_path / "data")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def build_train_arguments(source_directory, model_directory, *flags):
    return ["train", "fim", str(source_directory), "--model", str(model_directory), *BASE_FLAGS, *flags]


def read_adapter_files():
    return {path: path.read_bytes() for path in (get_assignments_path(), *get_adapters_directory().glob("*/*"))}


def read_training_record(adapter_name):
    return LoraAdapter.from_directory(get_adapters_directory() / adapter_name).training_record


def start_server(model_directory):
    return LspClient([*SERVER_COMMAND, "--device=cpu", "--other-files=false", "--model", str(model_directory)])


def request_completions(client, path):
    client.open_document(path.as_uri(), "zebra = graze(herd)\nn10_of_the_file = 0\nzebra = g\nn11_of_the_file = 0\n")
    request_id = client.request_inline_completion(path.as_uri(), (2, 9), INVOKED)
    return [item["insertText"] for item in client.wait_for_items(request_id)]


def test_adapter_adds_fim_support_only_in_its_own_workspace(root_directory, workspace, model_directory):
    other_workspace = root_directory / "other"
    (workspace / "nested/.git").mkdir(parents=True, exist_ok=True)
    with start_server(model_directory) as client:
        client.initialize(folders=[workspace, other_workspace])
        assert "raze(herd)" in request_completions(client, workspace / "new.py")[0]
        assert request_completions(client, other_workspace / "new.py") == []
        assert request_completions(client, workspace / "nested/new.py") == []
        client.wait_for_message(lambda message: "no fill-in-the-middle" in str(message))
        assert "raze(herd)" in request_completions(client, workspace / "other.py")[0]


def test_adapters_commands_update_a_running_server_and_remove_converted_weights(
    isolated_data_directory, workspace, model_directory, capsys
):
    (adapter_name,) = list_adapter_names()
    with start_server(model_directory) as client:
        client.initialize(folders=[workspace])
        assert request_completions(client, workspace / "new.py")
        assert main(["adapters", "off", str(workspace)]) == 0
        assert request_completions(client, workspace / "new.py") == []
        assert main(["adapters", "use", adapter_name]) == 0
        assert request_completions(client, workspace / "new.py")
    capsys.readouterr()
    assert main(["adapters"]) == 0
    assert f"{adapter_name}  {workspace}" in capsys.readouterr().out

    converted_directories = list_converted_directories(
        get_adapters_directory() / adapter_name, user_cache_path("fim-lsp")
    )
    assert converted_directories
    assert main(["adapters", "remove", adapter_name]) == 0
    assert list_adapter_names() == []
    assert load_assignments() == {}
    assert not any(map(os.path.exists, converted_directories))
    assert main(["adapters", "remove", ".."]) == 1
    assert "There is no adapter" in capsys.readouterr().err


def test_interrupted_training_resumes_and_a_worse_adapter_is_not_enabled(
    isolated_data_directory, workspace, model_directory
):
    old_assignments = load_assignments()
    arguments = build_train_arguments(workspace, model_directory, "--learning-rate", "1e-5", "--epochs", "999")
    with subprocess.Popen([*CLI_COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "tokens, loss" in line)
        process.send_signal(signal.SIGINT)
        assert "Run the same command" in process.stderr.read()
        assert process.wait() == 130
    (state_path,) = get_data_directory().glob("training/*/*/checkpoint-*/trainer_state.json")
    trainer_state = json.loads(state_path.read_bytes())
    elapsed_seconds = trainer_state["stateful_callbacks"]["Budget"]["attributes"]["spent_s"]
    seen_token_count = trainer_state["num_input_tokens_seen"]

    write_files(workspace, {"added.py": "added_in_between = 1\n"})
    result = run_cli(*arguments, "--minutes", (elapsed_seconds + 1) / 60)
    assert "Resuming" in result.stderr
    assert f"and {seen_token_count:,} tokens" in result.stderr
    assert "adapter in use" in result.stdout
    assert "is left off" in result.stdout
    (new_adapter_name,) = set(list_adapter_names()) - set(old_assignments.values())
    assert read_training_record(new_adapter_name).tokens > seen_token_count
    assert load_assignments() == old_assignments
    assert not list(get_data_directory().glob("training/*"))


def test_distributed_training_with_two_processes_saves_one_adapter(isolated_data_directory, workspace, tiny_model):
    torchrun_command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    old_adapter_names = set(list_adapter_names())
    assign_adapter(workspace, None)
    arguments = build_train_arguments(workspace, tiny_model, "--epochs", "0.0001")
    result = run_cli(*arguments, command=[*torchrun_command, "-m", "fim_lsp"])
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("\nmodel alone") == 1
    assert "broadcast_buffers" not in result.stderr
    assert result.stderr.count("It takes 5 infill sequences to show a gain") == 1
    (new_adapter_name,) = set(list_adapter_names()) - old_adapter_names
    record = read_training_record(new_adapter_name)
    # One step, with one row of at most 96 tokens in each process.
    assert 96 < record.tokens <= 2 * 96
    assert record.loss_after != record.loss_before


def test_training_keeps_an_adapter_for_another_model_but_replaces_one_whose_base_weights_changed(
    isolated_data_directory, workspace, model_directory, tmp_path, capsys
):
    old_assignments = load_assignments()
    other_model_directory = shutil.copytree(model_directory, tmp_path / "model")
    arguments = build_train_arguments(workspace, other_model_directory, "--epochs", "1")
    assert main(arguments) == 0
    assert "is on, for another model" in capsys.readouterr().out
    assert load_assignments() == old_assignments

    (second_adapter_name,) = set(list_adapter_names()) - set(old_assignments.values())
    assign_adapter(workspace, second_adapter_name)
    save_tiny_model(other_model_directory, "qwen2")
    assert main(arguments) == 0
    assert "is switched on" in capsys.readouterr().out
    assert second_adapter_name not in load_assignments().values()


def test_write_failure_during_training_leaves_existing_adapters_unchanged(
    isolated_data_directory, workspace, model_directory
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    old_adapter_files = read_adapter_files()
    result = run_cli(*build_train_arguments(workspace, model_directory, "--epochs", "0.01"), preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert "Is the disk full?" in result.stderr
    assert "Traceback" not in result.stderr
    assert read_adapter_files() == old_adapter_files


@pytest.mark.parametrize(
    ("files", "flags", "expected_message"),
    [
        ({"notes.txt": "x"}, [], "There are no source files in"),
        ({"a.py": "x = 1\n"}, [], "only one source file"),
        (WORKSPACE_FILES, ["--model", "/no/such/model"], "Cannot use the model /no/such/model"),
        (WORKSPACE_FILES, ["--fim-rate", "2"], "must be from 0 to 1"),
        (WORKSPACE_FILES, ["--minutes", "nan"], "--minutes must be more than 0"),
        (WORKSPACE_FILES, ["--layouts", "pms"], "There is no layout 'pms'"),
        (WORKSPACE_FILES, ["--engine-url", "http://127.0.0.1:1"], "cannot use an adapter"),
    ],
)
def test_train_fim_reports_invalid_input_and_leaves_adapters_unchanged(
    isolated_data_directory, model_directory, tmp_path, capsys, files, flags, expected_message
):
    write_files(tmp_path / "project", files)
    old_adapter_files = read_adapter_files()
    assert main(build_train_arguments(tmp_path / "project", model_directory, *flags)) == 1
    assert expected_message in capsys.readouterr().err
    assert read_adapter_files() == old_adapter_files


def test_adapter_for_another_model_is_rejected_if_explicit_and_ignored_if_assigned(
    workspace, model_directory, tiny_model, capsys
):
    arguments = ["complete", f"{workspace / 'part0.py'}:1:9", "--model", str(tiny_model), "--device", "cpu", "--json"]
    adapter_directory = get_adapters_directory() / list_adapter_names()[0]
    assert main([*arguments, "--adapter", str(adapter_directory)]) == 1
    assert f"was trained on {model_directory}" in capsys.readouterr().err
    assert main(arguments) == 0
    assert json.loads(capsys.readouterr().out)["model"] == str(tiny_model)


def test_server_reports_a_corrupt_assignments_file_and_loads_the_base_model(
    isolated_data_directory, workspace, tiny_model
):
    get_assignments_path().write_text("{")
    with start_server(tiny_model) as client:
        client.initialize(folders=[workspace])
        client.wait_for_message(lambda message: "adapters.json" in str(message))
        client.wait_for_message(lambda message: f"Ready: {tiny_model}," in str(message))
