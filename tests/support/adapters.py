"""A tiny model with a LoRA adapter, and its log-probabilities from torch and from the engine."""

import torch

from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends import registry
from fim_lsp.engine.backends.forward_batch import ForwardBatch
from fim_lsp.engine.backends.interface import stack_logprobs
from fim_lsp.engine.core.model_loader import load_model
from fim_lsp.training.base_model import BaseModel
from fim_lsp.training.lora import LoraTrainer
from tests.support.models import save_tiny_model, save_tiny_tokenizer

PROMPT_TOKEN_IDS = [512, 40, 41, 513, 300, 77, 514, 90]


def create_adapted_model(directory, variant):
    """Save a model and a random adapter whose sentinels extend the embedding. Return the settings and the trainer."""
    save_tiny_model(directory / "model", variant)
    save_tiny_tokenizer(directory / "model", added_tokens=["<|endoftext|>", "<x>", "<y>", "<z>"])
    settings = Settings(model=str(directory / "model"), adapter=str(directory / "adapter"), device="cpu")
    trainer = LoraTrainer(BaseModel.from_settings(settings, print, include_weights=True), seed=0)
    for parameter in trainer.model.parameters():
        noise = 0.03 * torch.randn_like(parameter)
        if parameter.requires_grad:
            parameter.data += noise
    trainer.save_adapter(directory / "adapter")
    return settings, trainer


def compute_reference_logprobs(model):
    return model.eval()(torch.tensor([PROMPT_TOKEN_IDS])).logits[0, -1:].log_softmax(1).numpy()


def compute_engine_logprobs(backend, settings, monkeypatch):
    monkeypatch.setattr(registry, "iterate_backends", lambda _: [backend])
    runner = load_model(build_engine_config(settings), lambda _: None).prefix_cache.model_runner
    return stack_logprobs(runner.execute_model(ForwardBatch.from_sequence(PROMPT_TOKEN_IDS, 0, 1)))
