"""The transformers backend, through `load_model` and the decode loop, compared with transformers' greedy search."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from fim_lsp.common.errors import UserError
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends import registry
from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32
from fim_lsp.engine.backends.huggingface import model_runner
from fim_lsp.engine.core.model_loader import load_model
from fim_lsp.engine.core.scheduler import iterate_outputs
from fim_lsp.engine.protocol import GenerationRequest
from fim_lsp.engine.spec_decode.decoder import SpeculativeDecoder
from tests.support.models import TRANSFORMERS_VARIANTS, save_tiny_model, save_tiny_tokenizer

TEXT = "You may reproduce and distribute copies of the Work or Derivative Works thereof in any medium. " * 5
MAX_TOKENS = 12
RECURRENT_VARIANTS = {"Granite hybrid", "Mamba"}


def load_on_cpu(directory):
    return load_model(build_engine_config(Settings(model=str(directory), device="cpu")), lambda _: None)


def save_model_and_tokenizer(directory, variant):
    save_tiny_tokenizer(directory)
    return save_tiny_model(directory, variant)


def generate_token_ids(model, monkeypatch, text, ngram_lookup_text=""):
    """Return the token ids that the decode loop selects after `text`."""
    token_ids = []
    predict_next_token = SpeculativeDecoder.predict_next_token

    def predict_and_record(*arguments, **keywords):
        output = yield from predict_next_token(*arguments, **keywords)
        token_ids.append(output.token_id)
        return output

    request = GenerationRequest((text,), ngram_lookup_text=ngram_lookup_text, max_tokens=MAX_TOKENS)
    with monkeypatch.context() as patch:
        patch.setattr(SpeculativeDecoder, "predict_next_token", predict_and_record)
        list(iterate_outputs(model.generate("client", request)))
    return token_ids


@pytest.mark.parametrize("variant", [*TRANSFORMERS_VARIANTS, "llama", "qwen2"])
def test_greedy_tokens_match_transformers_for_any_cache_state(tmp_path, monkeypatch, variant):
    reference = save_model_and_tokenizer(tmp_path, variant)
    monkeypatch.setattr(registry, "iterate_backends", lambda _: [CPU_FLOAT32])
    model = load_on_cpu(tmp_path)
    distinct_token_ids = set()
    # A first prompt, an extension, a rollback, an unrelated prompt, and the first prefix again.
    for text in (TEXT + "You", TEXT + "You must give", TEXT[:-30] + "x", "Licensor shall mean the owner", TEXT + "Any"):
        prompt = torch.tensor([model.tokenizer.encode(text)])
        expected = reference.generate(prompt, max_new_tokens=MAX_TOKENS, do_sample=False)[0, prompt.shape[1] :].tolist()
        token_bytes = [model.tokenizer.get_token_bytes(token_id) for token_id in expected]
        # The decode loop stops after the first special token, which has no bytes.
        expected_length = token_bytes.index(b"") + 1 if b"" in token_bytes else MAX_TOKENS
        lookup_text = b"".join(token_bytes).decode(errors="ignore")
        assert generate_token_ids(model, monkeypatch, text, lookup_text) == expected[:expected_length]
        distinct_token_ids.update(expected)
    assert len(distinct_token_ids) > 3
    assert bool(model.ready.notes) == (variant in TRANSFORMERS_VARIANTS)


@pytest.mark.parametrize("variant", TRANSFORMERS_VARIANTS)
def test_extending_a_prompt_does_not_prefill_it_again(tmp_path, monkeypatch, variant):
    save_model_and_tokenizer(tmp_path, variant)
    model = load_on_cpu(tmp_path)
    runner = model.prefix_cache.model_runner
    assert (runner.max_draft_token_count == 0) == (variant in RECURRENT_VARIANTS)
    generate_token_ids(model, monkeypatch, TEXT + "You")
    step_token_counts = []
    runner._model.register_forward_pre_hook(lambda _, inputs: step_token_counts.append(inputs[0].shape[1]))
    list(iterate_outputs(model.generate("client", GenerationRequest((TEXT + "You must give",), max_tokens=1))))
    assert 0 < sum(step_token_counts) < 16 < len(model.tokenizer.encode(TEXT)) / 4


def test_model_with_an_unusable_state_generates_the_same_tokens_without_a_cache(tmp_path, monkeypatch):
    save_model_and_tokenizer(tmp_path, "Mamba")
    expected = generate_token_ids(load_on_cpu(tmp_path), monkeypatch, TEXT + "You")
    monkeypatch.setattr(model_runner, "STATE_ARGUMENT_NAMES", ())
    assert generate_token_ids(load_on_cpu(tmp_path), monkeypatch, TEXT + "You") == expected


def test_learned_position_embeddings_limit_max_model_len(tmp_path):
    save_model_and_tokenizer(tmp_path, "GPTBigCode")
    assert load_on_cpu(tmp_path).ready.max_model_len == 2048


def test_checkpoint_with_a_missing_weight_is_rejected(tmp_path):
    save_model_and_tokenizer(tmp_path, "Mistral")
    weights = load_file(tmp_path / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="its files lack model.norm.weight"):
        load_on_cpu(tmp_path)


def test_custom_code_in_a_model_directory_is_not_executed(tmp_path):
    save_tiny_tokenizer(tmp_path)
    marker_path = tmp_path / "executed"
    (tmp_path / "custom.py").write_text(f"open({str(marker_path)!r}, 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    with pytest.raises(UserError, match="no causal model of the type 'custom'"):
        load_on_cpu(tmp_path)
    assert not marker_path.exists()


@pytest.mark.parametrize("variant", ["Mistral", "Granite hybrid"])
def test_interrupt_between_layers_does_not_change_generated_tokens(tmp_path, monkeypatch, variant):
    save_model_and_tokenizer(tmp_path, variant)
    expected = generate_token_ids(load_on_cpu(tmp_path), monkeypatch, TEXT)
    model = load_on_cpu(tmp_path)
    layer_calls = []

    def record_and_interrupt(*_):
        layer_calls.append("first")
        if len(layer_calls) in (1, 8):
            model.interrupt()

    first_layer, second_layer = model.prefix_cache.model_runner._model.model.layers
    first_layer.register_forward_hook(record_and_interrupt)
    second_layer.register_forward_hook(lambda *_: layer_calls.append("second"))
    assert generate_token_ids(model, monkeypatch, TEXT) == expected
    assert layer_calls.count("first") == layer_calls.count("second") + 2


def test_family_or_tokenizer_that_does_not_match_the_model_is_reported(tmp_path):
    save_model_and_tokenizer(tmp_path, "Mistral")
    with pytest.raises(UserError, match="lacks <fim_prefix> <fim_suffix> <fim_middle>, which the setting `family`"):
        load_model(build_engine_config(Settings(model=str(tmp_path), family="mellum")), print)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mistral", "vocab_size": 300}))
    with pytest.raises(UserError, match="512 tokens, and the model only 300"):
        load_on_cpu(tmp_path)
