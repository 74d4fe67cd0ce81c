"""Backend selection, and the fallback to the next backend when one fails."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from fim_lsp.common.errors import UserError
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends import registry
from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, BackendSpec
from fim_lsp.engine.backends.cpu_int8 import packing
from fim_lsp.engine.core.model_loader import load_model
from fim_lsp.engine.core.scheduler import iterate_outputs
from fim_lsp.engine.protocol import GenerationRequest


def mock_hardware(monkeypatch, has_cuda=False, has_bfloat16=False, has_mps=False, free_gb=0):
    monkeypatch.setattr(registry, "may_have_gpu", lambda: has_cuda or has_mps)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bfloat16)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_gb * 1e9, 80e9))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)


def load_with_settings(**settings):
    return load_model(build_engine_config(Settings(**settings)), lambda _: None)


@pytest.mark.parametrize(
    ("hardware", "device", "expected_backend", "expected_model"),
    [
        (
            {"has_cuda": True, "has_bfloat16": True, "free_gb": 8},
            "auto",
            BackendSpec("cuda", "bfloat16"),
            registry.LARGE_MODEL,
        ),
        ({"has_cuda": True, "free_gb": 3}, "auto", BackendSpec("cuda", "float16"), registry.SMALL_MODEL),
        ({"has_cuda": True, "free_gb": 8}, "cpu", BackendSpec("cpu", "int8"), registry.SMALL_MODEL),
        ({"has_mps": True}, "auto", BackendSpec("mps", "float16"), registry.SMALL_MODEL),
        ({}, "auto", BackendSpec("cpu", "int8"), registry.SMALL_MODEL),
    ],
)
def test_backend_and_default_model_follow_the_hardware(monkeypatch, hardware, device, expected_backend, expected_model):
    mock_hardware(monkeypatch, **hardware)
    assert next(registry.iterate_backends(device)) == expected_backend
    assert registry.select_default_model(expected_backend) == expected_model


def test_requesting_an_unavailable_device_raises_user_error(monkeypatch):
    mock_hardware(monkeypatch)
    with pytest.raises(UserError, match="`device` is cuda"):
        next(registry.iterate_backends("cuda"))


@pytest.mark.parametrize(("environment", "expected"), [({}, "GPU-b"), ({"CUDA_VISIBLE_DEVICES": "2"}, "2")])
def test_gpu_with_most_free_memory_is_selected_unless_cuda_visible_devices_is_set(
    monkeypatch, tmp_path, environment, expected
):
    mock_hardware(monkeypatch, has_cuda=True)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf '900, GPU-a\\n20000, GPU-b\\n[N/A], GPU-c\\n'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setattr(registry.os, "environ", {"PATH": str(tmp_path), **environment})
    next(registry.iterate_backends("auto"))
    assert registry.os.environ["CUDA_VISIBLE_DEVICES"] == expected


def test_backend_that_fails_its_self_check_falls_back_with_a_note(monkeypatch, tiny_model, tmp_path):
    monkeypatch.setattr(packing, "apply_hadamard_to_rows", lambda weights: None)
    status = load_with_settings(model=str(tiny_model), device="cpu", cache_folder=str(tmp_path)).ready
    assert status.backend_name == "float32"
    assert "int8 on cpu: its results differ from float32" in status.notes[0]


def test_out_of_memory_during_generation_raises_user_error(monkeypatch, tiny_model):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    model = load_with_settings(model=str(tiny_model), device="cpu")
    monkeypatch.setattr(model.prefix_cache.model_runner, "execute_model", raise_out_of_memory)
    with pytest.raises(UserError, match="out of memory. Free some"):
        list(iterate_outputs(model.generate("client", GenerationRequest(("x",)))))


def test_unusable_device_falls_back_to_the_cpu(monkeypatch, tiny_model):
    monkeypatch.setattr(registry, "iterate_backends", lambda _: [BackendSpec("xla", "float16"), CPU_FLOAT32])
    status = load_with_settings(model=str(tiny_model)).ready
    assert status.device == "cpu"
    assert status.notes[0].startswith("Not using float16 on xla: ")


def test_backend_that_overflows_with_the_loaded_weights_falls_back(monkeypatch, tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    weights = load_file(directory / "model.safetensors")
    weights["model.layers.0.mlp.up_proj.weight"] *= 1e7
    save_file(weights, directory / "model.safetensors")
    monkeypatch.setattr(registry, "iterate_backends", lambda _: [BackendSpec("cpu", "float16"), CPU_FLOAT32])
    status = load_with_settings(model=str(directory)).ready
    assert status.backend_name == "float32"
    assert status.notes == ("Not using float16 on cpu: its activations overflow with this model.",)
