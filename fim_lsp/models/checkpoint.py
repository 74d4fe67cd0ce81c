"""A model's config and weights. Only safetensors files are read, so no model code or pickle is ever executed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from fim_lsp.models.config import ModelConfig
from fim_lsp.models.metadata import ModelMetadata
from fim_lsp.models.shards import list_weight_files


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    tensors: Mapping[str, Tensor]

    @classmethod
    def from_directory(cls, model_directory: Path) -> "Checkpoint":
        config = ModelMetadata.from_directory(model_directory).parse_native_config()
        return cls(config, MappedTensors(list_weight_files(model_directory)))

    @classmethod
    def create_random(cls, config_dict: dict[str, Any]) -> "Checkpoint":
        """Return seeded random weights with Qwen2's tensor names, for checks and benchmarks that need no download."""
        config = ModelMetadata.from_dict(config_dict).parse_native_config()
        hidden_size = config.hidden_size
        intermediate_size = config_dict["intermediate_size"]
        kv_size = config.kv_head_count * config.head_dim
        generator = torch.Generator().manual_seed(0)

        def create_matrix(row_count: int, column_count: int) -> Tensor:
            return (torch.randn(row_count, column_count, generator=generator) / column_count**0.5).bfloat16()

        projection_shapes = {
            "self_attn.q_proj": (hidden_size, hidden_size),
            "self_attn.k_proj": (kv_size, hidden_size),
            "self_attn.v_proj": (kv_size, hidden_size),
            "self_attn.o_proj": (hidden_size, hidden_size),
            "mlp.gate_proj": (intermediate_size, hidden_size),
            "mlp.up_proj": (intermediate_size, hidden_size),
            "mlp.down_proj": (hidden_size, intermediate_size),
        }
        tensors = {
            "model.embed_tokens.weight": create_matrix(config_dict["vocab_size"], hidden_size),
            "model.norm.weight": torch.ones(hidden_size),
        }
        for layer_index in range(config.layer_count):
            layer = {name: create_matrix(*shape) for name, shape in projection_shapes.items()}
            layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], torch.ones(hidden_size))
            tensors |= {f"model.layers.{layer_index}.{name}.weight": tensor for name, tensor in layer.items()}
        return cls(config, tensors)


class MappedTensors(Mapping[str, Tensor]):
    """The tensors in the safetensors files `paths`, memory-mapped on access."""

    def __init__(self, paths: list[Path]) -> None:
        self._path_by_name = {name: path for path in paths for name in list(safe_open(path, "pt").keys())}

    def __getitem__(self, name: str) -> Tensor:
        # Each tensor has its own memory map, so its pages stop being resident when it is freed.
        return safe_open(self._path_by_name[name], "pt").get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._path_by_name)

    def __len__(self) -> int:
        return len(self._path_by_name)
