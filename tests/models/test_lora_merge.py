"""The engine's merged adapter gives the same log-probabilities as peft."""

import json

import pytest
import torch
from peft import PeftModel

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, CPU_INT8
from fim_lsp.engine.backends.huggingface.model_runner import load_causal_model
from fim_lsp.engine.backends.interface import compute_kl_divergence
from fim_lsp.models.lora import ADAPTER_CONFIG_FILE, LoraAdapter
from tests.support.adapters import compute_engine_logprobs, compute_reference_logprobs, create_adapted_model


@torch.no_grad()
@pytest.mark.parametrize(
    ("variant", "backend", "max_kl"),
    [
        ("qwen2", CPU_FLOAT32, 1e-5),
        ("granite 4.0", CPU_FLOAT32, 1e-5),
        ("GPTBigCode", CPU_FLOAT32, 1e-5),
        ("Granite hybrid", CPU_FLOAT32, 1e-5),
        ("Qwen3 with experts", CPU_FLOAT32, 1e-5),
        ("llama", CPU_INT8, 0.01),
    ],
)
def test_merged_adapter_logprobs_match_peft(tmp_path, monkeypatch, variant, backend, max_kl):
    settings, _ = create_adapted_model(tmp_path, variant)
    base_model = load_causal_model(tmp_path / "model", torch.float32)
    base_model.resize_token_embeddings(515, mean_resizing=False)
    reference = PeftModel.from_pretrained(base_model, tmp_path / "adapter").eval()
    actual = compute_engine_logprobs(backend, settings, monkeypatch)
    assert compute_kl_divergence(compute_reference_logprobs(reference), actual) < max_kl
    with reference.disable_adapter():
        assert compute_kl_divergence(compute_reference_logprobs(reference), actual) > 5 * max_kl


@pytest.mark.parametrize(
    ("overrides", "expected_message"), [({"use_dora": True}, "not plain LoRA"), ({"r": "x"}, "Cannot read")]
)
def test_unsupported_or_invalid_adapter_config_is_rejected(tmp_path, overrides, expected_message):
    (tmp_path / ADAPTER_CONFIG_FILE).write_text(json.dumps({"peft_type": "LORA", "r": 8, "lora_alpha": 8} | overrides))
    with pytest.raises(UserError, match=expected_message):
        LoraAdapter.from_directory(tmp_path)
