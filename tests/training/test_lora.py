import pytest
import torch
from transformers import TrainingArguments

from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32
from fim_lsp.engine.backends.interface import compute_kl_divergence
from fim_lsp.training.fim_transform import TrainingExample
from fim_lsp.training.lora import _collate_rows, _PackedRowTrainer
from tests.support.adapters import (
    PROMPT_TOKEN_IDS,
    compute_engine_logprobs,
    compute_reference_logprobs,
    create_adapted_model,
)


@torch.no_grad()
@pytest.mark.parametrize("variant", ["granite 4.0", "Granite hybrid"])
def test_loss_of_a_packed_row_equals_the_sum_of_its_examples_losses(tmp_path, variant):
    _, lora_trainer = create_adapted_model(tmp_path, variant)
    model = lora_trainer.model.eval()
    trainer = _PackedRowTrainer(model, TrainingArguments(str(tmp_path), use_cpu=True, report_to="none"))

    def compute_row_loss(*examples):
        return float(trainer.compute_loss(model, _collate_rows([list(examples)]), num_items_in_batch=torch.tensor(1)))

    first = TrainingExample("", (), (), PROMPT_TOKEN_IDS[::-1], 1)
    second = TrainingExample("", (), (), PROMPT_TOKEN_IDS[:5], 1)
    expected_loss = compute_row_loss(first) + compute_row_loss(second)
    assert compute_row_loss(first, second) == pytest.approx(expected_loss, rel=1e-5)


@torch.no_grad()
def test_engine_logprobs_match_the_trainer_after_the_adapter_scale_is_halved(tmp_path, monkeypatch):
    settings, trainer = create_adapted_model(tmp_path, "granite 4.0")
    full_scale_logprobs = compute_reference_logprobs(trainer.model)
    trainer.halve_adapter_scale()
    trainer.save_adapter(tmp_path / "adapter")
    half_scale_logprobs = compute_reference_logprobs(trainer.model)
    engine_logprobs = compute_engine_logprobs(CPU_FLOAT32, settings, monkeypatch)
    assert compute_kl_divergence(half_scale_logprobs, engine_logprobs) < 1e-5
    assert compute_kl_divergence(full_scale_logprobs, engine_logprobs) > 5e-5
