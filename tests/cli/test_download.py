"""Model downloads through the command line, from a mock hub into an empty cache."""

import os
import subprocess
import sys

import pytest
from filelock import FileLock
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from tests.fakes.hub import COMMIT_HASH, run_mock_hub

REPOSITORY = "models--test--tiny"
SNAPSHOT = f"{REPOSITORY}/snapshots/{COMMIT_HASH}"


def run_cli(*arguments, **variables):
    command = [sys.executable, "-m", "fim_lsp", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.parametrize("variable", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_download_succeeds_with_a_timeout_that_overflows_epoll(tiny_model, tmp_path, variable):
    with run_mock_hub(tiny_model) as (environment, _):
        environment |= {"HF_HUB_CACHE": str(tmp_path), variable: "1500000000"}
        result = run_cli("models", "download", "test/tiny", **environment)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def download_model(tiny_model, tmp_path):
    """A function that runs `models download` into `tmp_path`, and returns its result and the requested paths."""

    def run_download(variables=None, **hub_options):
        with run_mock_hub(tiny_model, **hub_options) as (environment, requested_paths):
            environment |= {"HF_HUB_CACHE": str(tmp_path)} | (variables or {})
            return run_cli("models", "download", "test/tiny", **environment), requested_paths

    return run_download


def save_error_page(path):
    path.write_text("<html>502 Bad Gateway</html>")


def replace_link_with_error_page(path):
    path.unlink()
    save_error_page(path)


def zero_bytes_and_keep_size_and_mtime(path):
    stat = path.stat()
    with path.open("r+b") as file:
        file.seek(stat.st_size // 2)
        file.write(bytes(16))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    ("file_name", "corrupt_file", "variables"),
    [
        ("model.safetensors", save_error_page, {}),
        ("model.safetensors", replace_link_with_error_page, {}),
        ("model.safetensors", zero_bytes_and_keep_size_and_mtime, {}),
        ("model.safetensors", zero_bytes_and_keep_size_and_mtime, {"HF_HUB_DISABLE_SYMLINKS": "1"}),
        ("tokenizer.json", save_error_page, {}),
    ],
)
def test_corrupted_file_is_downloaded_again_once(
    download_model, tiny_model, tmp_path, file_name, corrupt_file, variables
):
    download_model(variables)
    corrupt_file(tmp_path / SNAPSHOT / file_name)
    result, _ = download_model(variables)
    assert result.returncode == 0 and f"{file_name} of test/tiny is damaged" in result.stderr
    assert (tmp_path / SNAPSHOT / file_name).read_bytes() == (tiny_model / file_name).read_bytes()
    assert download_model(variables)[1] == []


def test_download_with_a_checksum_mismatch_is_rejected(download_model):
    result, _ = download_model(corrupted=["model.safetensors"])
    assert result.returncode == 1 and "model.safetensors does not match its checksum" in result.stderr


def test_partial_files_are_deleted_unless_their_download_is_running(download_model, tmp_path):
    assert download_model(truncated=["model.safetensors"])[0].returncode == 1
    assert list(tmp_path.rglob("*.incomplete")) == []
    stale_path = tmp_path / REPOSITORY / "blobs" / "aa.0123abcd.incomplete"
    locked_path = tmp_path / REPOSITORY / "blobs" / "bb.0123abcd.incomplete"
    stale_path.touch()
    locked_path.touch()
    with FileLock(tmp_path / ".locks" / REPOSITORY / "bb.lock"):
        assert download_model()[0].returncode == 0
    assert list(tmp_path.rglob("*.incomplete")) == [locked_path]


@pytest.mark.parametrize(
    ("errors", "expected_parts"),
    [
        ({"/api/": (401, "RepoNotFound")}, ["no public model with this id", "set `model`"]),
        ({"/resolve/": (401, "GatedRepo")}, ["is gated", "HF_TOKEN"]),
        ({"/resolve/": (403, "")}, ["denied access", "HF_TOKEN"]),
    ],
)
def test_hub_error_names_the_cause_and_a_remedy(download_model, errors, expected_parts):
    message = download_model(errors=errors)[0].stderr.splitlines()[-1]
    assert all(part in message for part in expected_parts), message
    assert "Client Error" not in message and "doctor" not in message


def test_download_command_sends_no_telemetry(download_model, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    user_agents = []
    download_model(user_agents=user_agents)
    assert user_agents and not any("torch/" in user_agent for user_agent in user_agents)


def test_remove_frees_a_blob_in_the_shared_xet_store(download_model, tmp_path):
    download_model()
    blob = (tmp_path / SNAPSHOT / "model.safetensors").resolve()
    size = blob.stat().st_size
    xet_hash = "ab" * 32
    assert publish_blob_to_shared_store(blob_path=str(blob), xet_hash=xet_hash, cache_dir=tmp_path, expected_size=size)
    assert download_model()[1] == [] and list(tmp_path.rglob(xet_hash))
    result = run_cli("models", "remove", "test/tiny", HF_HUB_CACHE=str(tmp_path))
    assert result.stdout.startswith("Freed") and list(tmp_path.rglob(xet_hash)) == []
