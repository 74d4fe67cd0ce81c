"""The parser of a model's config.json."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fim_lsp.common.errors import UserError
from fim_lsp.models.config import ModelConfig

NATIVE_MODEL_TYPES = ("granitemoehybrid", "granite", "qwen2", "llama")
# The smallest of these applies. Beyond the original length, some RoPE scalings invalidate the cached positions.
_LENGTH_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "original_max_position_embeddings")


@dataclass(frozen=True)
class ModelMetadata:
    """The public fields apply to every architecture. Those of the native backends are parsed on demand."""

    model_type: str
    vocabulary_size: int
    # None if the model has no limit.
    max_model_len: int | None
    bos_token_id: int | None
    eos_token_ids: tuple[int, ...]
    _config: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def from_directory(cls, model_directory: Path, min_vocabulary_size: int = 0) -> "ModelMetadata":
        return cls.from_dict(json.loads((model_directory / "config.json").read_bytes()), min_vocabulary_size)

    @classmethod
    def from_dict(cls, config: dict[str, Any], min_vocabulary_size: int = 0) -> "ModelMetadata":
        text_config = config.get("text_config") or config
        lengths = [text_config[name] for name in _LENGTH_FIELDS if (text_config.get(name) or 0) > 0]
        eos_token_ids = config.get("eos_token_id")
        if not isinstance(eos_token_ids, list):
            eos_token_ids = [] if eos_token_ids is None else [eos_token_ids]
        return cls(
            model_type=config["model_type"],
            vocabulary_size=max(min_vocabulary_size, text_config.get("vocab_size", 0)),
            max_model_len=min(lengths, default=None),
            bos_token_id=text_config.get("bos_token_id"),
            eos_token_ids=tuple(eos_token_ids),
            _config=config,
        )

    def parse_native_config(self) -> ModelConfig:
        """Return the hyperparameters for the native backends, or raise UserError if they cannot run the model."""
        if feature := self.find_unsupported_feature():
            raise UserError(f"it uses {feature}, which the native backends do not implement")
        config = self._config
        hidden_size = config["hidden_size"]
        head_count = config["num_attention_heads"]
        head_dim = config.get("head_dim") or hidden_size // head_count
        # Only Granite has these multipliers, and each is 1 by default.
        is_granite = config["model_type"].startswith("granite")
        multipliers = config if is_granite else {"attention_multiplier": head_dim**-0.5}
        return ModelConfig(
            model_type=config["model_type"],
            layer_count=config["num_hidden_layers"],
            hidden_size=hidden_size,
            head_count=head_count,
            kv_head_count=config.get("num_key_value_heads") or head_count,
            head_dim=head_dim,
            norm_epsilon=config.get("rms_norm_eps", 1e-6),
            rope_theta=_get_rope_parameters(config).get("rope_theta") or config.get("rope_theta", 10_000.0),
            attention_scale=multipliers.get("attention_multiplier", 1.0),
            embedding_scale=multipliers.get("embedding_multiplier", 1.0),
            residual_scale=multipliers.get("residual_multiplier", 1.0),
            logit_scale=1 / multipliers.get("logits_scaling", 1.0),
        )

    def find_unsupported_feature(self) -> str | None:
        """Describe the first feature of the model that the native backends lack, or return None."""
        config = self._config
        model_type = self.model_type
        rope_parameters = _get_rope_parameters(config)
        rope_type = rope_parameters.get("rope_type", rope_parameters.get("type", "default"))
        is_hybrid = model_type == "granitemoehybrid"
        default_layer_types = ["mamba"] if is_hybrid else []
        layer_types = config.get("layer_types") or config.get("layers_block_type") or default_layer_types
        unsupported_layer_types = set(layer_types) - {"attention", "full_attention"}
        features = {
            f"the architecture {model_type!r}": model_type not in NATIVE_MODEL_TYPES,
            f"{rope_type} RoPE scaling": rope_type != "default",
            f"layers of type {', '.join(sorted(unsupported_layer_types))}": unsupported_layer_types,
            "a sliding window": config.get("use_sliding_window"),
            "experts": config.get("num_local_experts", is_hybrid),
            "partial RoPE": (config | rope_parameters).get("partial_rotary_factor", 1) != 1,
            "quantised weights": config.get("quantization_config"),
            f"the activation {config.get('hidden_act')!r}": config.get("hidden_act", "silu") != "silu",
            "no rotary positions": is_hybrid and config.get("position_embedding_type") != "rope",
        }
        return next((feature for feature, is_used in features.items() if is_used), None)


def _get_rope_parameters(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("rope_scaling") or config.get("rope_parameters") or {}
