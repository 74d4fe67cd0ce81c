import os
import shutil
import stat
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from fim_lsp.engine.backends.cpu_int8.weight_store import WeightStore
from tests.support.engines import compute_logprobs


class LoadResult(NamedTuple):
    logprob_bytes: bytes
    was_converted: bool
    notes: list[str]


@pytest.fixture
def load_weights(tiny_model, tmp_path):
    """Return a function that loads a copy of the tiny model through a new WeightStore."""

    def load_from_cache(cache_directory=tmp_path / "cache"):
        conversions = []
        store = WeightStore(tmp_path / "model", cache_directory)
        runner = store.load_model_runner(64, 1, on_convert=lambda: conversions.append(True))
        return LoadResult(compute_logprobs(runner, list(range(20))).tobytes(), bool(conversions), store.notes)

    shutil.copytree(tiny_model, tmp_path / "model")
    return load_from_cache


def test_second_load_reuses_converted_weights_from_owner_only_directory(load_weights, tmp_path):
    first = load_weights()
    assert first.was_converted
    assert load_weights() == LoadResult(first.logprob_bytes, was_converted=False, notes=[])
    assert stat.S_IMODE((tmp_path / "cache/weights").stat().st_mode) == 0o700


def test_converted_weights_keep_the_file_names_of_earlier_releases(load_weights, tmp_path):
    load_weights()
    expected = {"embedding", "hidden_width", "probe", "stamp"}
    for projection in ("qkv", "attention_out", "gate_up", "down", "head"):
        expected |= {f"{projection}.words", f"{projection}.scales", f"{projection}.biases"}
    assert {path.stem for path in tmp_path.glob("cache/weights/*/*.npy")} == expected


def test_weight_store_imports_without_the_daemon_package():
    script = """
import sys
sys.modules["fim_lsp.engine.daemon"] = None
import fim_lsp.engine.backends.cpu_int8.weight_store"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_loading_converted_weights_does_not_import_torch(load_weights, tmp_path):
    load_weights()
    script = f"""
import sys
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.core.model_loader import load_model
settings = Settings(model="{tmp_path}/model", device="cpu", cache_folder="{tmp_path}/cache")
load_model(build_engine_config(settings), print)
sys.exit("torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "invalidate_file",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: os.truncate(path, 1000),
        lambda path: np.save(path, np.load(path)[::-1]),
        lambda path: np.save(path, np.load(path)[:, :1]),
        lambda path: os.utime(path.parents[3] / "model/model.safetensors", (0, 0)),
    ],
    ids=["missing", "empty", "truncated", "wrong content", "wrong shape", "source model modified"],
)
def test_damaged_or_stale_weights_are_converted_again(load_weights, tmp_path, invalidate_file):
    expected = load_weights().logprob_bytes
    (path,) = tmp_path.glob("cache/weights/*/down.words.npy")
    invalidate_file(path)
    result = load_weights()
    assert result.was_converted
    assert result.logprob_bytes == expected
    assert load_weights() == LoadResult(expected, was_converted=False, notes=[])


def test_unwritable_cache_directory_adds_a_note_and_gives_the_same_logprobs(load_weights, tmp_path):
    (tmp_path / "file").touch()
    result = load_weights(tmp_path / "file/cache")
    assert result.logprob_bytes == load_weights().logprob_bytes
    (note,) = result.notes
    assert "file/cache" in note


def zero_last_bytes(path, byte_count):
    with path.open("r+b") as file:
        file.seek(-byte_count, os.SEEK_END)
        file.write(bytes(byte_count))


def test_damage_to_an_embedding_row_that_the_probe_skips_is_reported_and_repaired(load_weights, tmp_path):
    expected_logprobs = load_weights().logprob_bytes
    (path,) = tmp_path.glob("cache/weights/*/embedding.npy")
    expected_content = path.read_bytes()
    zero_last_bytes(path, 4)
    result = load_weights()
    assert result.was_converted
    assert result.logprob_bytes == expected_logprobs
    assert path.read_bytes() == expected_content
    (note,) = result.notes
    assert "damaged" in note


@pytest.mark.parametrize("zeroed_byte_count", [0, 4096])
def test_weights_from_a_release_without_checksums_are_reused_unless_zeroed(load_weights, tmp_path, zeroed_byte_count):
    expected = load_weights().logprob_bytes
    (checksums_path,) = tmp_path.glob("cache/weights/*/checksums.json")
    checksums_path.unlink()
    zero_last_bytes(checksums_path.with_name("embedding.npy"), zeroed_byte_count)
    result = load_weights()
    assert result.was_converted == (zeroed_byte_count > 0)
    assert result.logprob_bytes == expected
    assert checksums_path.exists()
