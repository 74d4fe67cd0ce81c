"""Tiny random models, saved by transformers."""

from pathlib import Path

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM

SENTINELS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
TINY_MODEL_CONFIG = {
    "num_hidden_layers": 2,
    "hidden_size": 192,
    "intermediate_size": 320,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 512,
    "initializer_range": 0.06,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
GRANITE_MULTIPLIERS = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.4,
    "logits_scaling": 2,
}
NATIVE_VARIANTS = {
    "qwen2": {"model_type": "qwen2", "tie_word_embeddings": True},
    "llama": {"model_type": "llama", "head_dim": 16, "rope_theta": 500.0},
    "llama with biases": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "num_key_value_heads": 6,
    },
    "granite": {"model_type": "granite", **GRANITE_MULTIPLIERS},
    "granite 4.0": {
        "model_type": "granitemoehybrid",
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 320,
        "position_embedding_type": "rope",
        "mamba_n_heads": 6,
        **GRANITE_MULTIPLIERS,
    },
}


# The architectures that only the transformers backend supports.
TRANSFORMERS_VARIANTS = {
    "GPTBigCode": {
        "model_type": "gpt_bigcode",
        "multi_query": True,
        "num_key_value_heads": 1,
        "n_positions": 2048,
        "tie_word_embeddings": False,
    },
    "StarCoder2": {"model_type": "starcoder2", "tie_word_embeddings": False, "sliding_window": 24},
    "Llama with scaled RoPE": {"model_type": "llama", "rope_parameters": {"rope_type": "linear", "factor": 4.0}},
    "Qwen2 with a window": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 24,
        "max_window_layers": 1,
    },
    "Qwen3 with experts": {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2},
    "Gemma": {"model_type": "gemma", "head_dim": 32, "tie_word_embeddings": False},
    "Mistral": {"model_type": "mistral", "sliding_window": 24},
    "Granite hybrid": NATIVE_VARIANTS["granite 4.0"]
    | {
        "layer_types": ["mamba", "attention"],
        "mamba_d_state": 16,
        "mamba_chunk_size": 32,
        "tie_word_embeddings": False,
    },
    "Mamba": {"model_type": "mamba", "tie_word_embeddings": False},
}


def save_tiny_model(directory, variant, **save_options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(**TINY_MODEL_CONFIG | (NATIVE_VARIANTS | TRANSFORMERS_VARIANTS)[variant])
    model = AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.dim() == 1:  # norms start at one and biases at zero, which would hide bugs
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(directory, **save_options)
    return model


def save_tiny_tokenizer(directory, added_tokens=(*SENTINELS, "<|endoftext|>")):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=TINY_MODEL_CONFIG["vocab_size"] - 4, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train([str(Path(__file__).parents[2] / "LICENSE")], trainer)
    tokenizer.add_tokens([AddedToken(name, special=False) for name in added_tokens])
    tokenizer.save(str(directory / "tokenizer.json"))
