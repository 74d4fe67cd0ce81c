"""Fuses a checkpoint's tensors into the few matrices that a forward pass multiplies by.

Work that is done once on the weights is saved for every token: norm weights and scalar multipliers are fused into the
projections, and Q, K and V are concatenated.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fim_lsp.models.checkpoint import Checkpoint

SHAPE_MISMATCH_MESSAGE = "its weights do not have the sizes that its config.json gives"


class LinearWeights(NamedTuple):
    weight: Tensor
    bias: Tensor


class FusedLayer(NamedTuple):
    qkv: LinearWeights
    attention_out: LinearWeights
    gate_up: LinearWeights
    down: LinearWeights


def _concatenate_rows(linears: list[LinearWeights]) -> LinearWeights:
    return LinearWeights(*map(torch.cat, zip(*linears, strict=True)))


class FusedWeights:
    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        """Layers are fused on `device`. The embedding and the LM head stay on the checkpoint's device."""
        self._device = device
        self._tensors = checkpoint.tensors
        self._config = checkpoint.config
        self.embedding = self._tensors["model.embed_tokens.weight"]
        self.lm_head = self._tensors.get("lm_head.weight", self.embedding)
        if not self.lm_head.shape == self.embedding.shape == (len(self.embedding), self._config.hidden_size):
            raise ValueError(SHAPE_MISMATCH_MESSAGE)
        self.final_norm_weight = self._load_norm_weight("model.norm.weight") * self._config.logit_scale

    def load_fused_layer(self, layer_index: int) -> FusedLayer:
        """Return the layer with its norm weights fused into the projections that follow them."""
        layer = self.load_layer(layer_index)
        attention_norm_weight, mlp_norm_weight = self.load_norm_weights(layer_index)
        layer.qkv.weight.mul_(attention_norm_weight)
        layer.gate_up.weight.mul_(mlp_norm_weight)
        return layer

    def load_norm_weights(self, layer_index: int) -> tuple[Tensor, Tensor]:
        """Return the norm weights of the layer's attention and of its MLP, scaled for inputs of unit L2 norm."""
        prefix = f"model.layers.{layer_index}."
        return (
            self._load_norm_weight(f"{prefix}input_layernorm.weight"),
            self._load_norm_weight(f"{prefix}post_attention_layernorm.weight"),
        )

    def load_layer(self, layer_index: int) -> FusedLayer:
        """Return the layer's concatenated projections, without the norm weights."""
        prefix = f"model.layers.{layer_index}."
        if self._config.model_type == "granitemoehybrid":
            gate_up_names = ["shared_mlp.input_linear"]
            down_name = "shared_mlp.output_linear"
        else:
            gate_up_names = ["mlp.gate_proj", "mlp.up_proj"]
            down_name = "mlp.down_proj"
        query, key, value = (self._load_linear(f"{prefix}self_attn.{name}_proj") for name in "qkv")
        layer = FusedLayer(
            qkv=_concatenate_rows([self._interleave_rope_pairs(query), self._interleave_rope_pairs(key), value]),
            attention_out=self._load_output_projection(f"{prefix}self_attn.o_proj"),
            gate_up=_concatenate_rows([self._load_linear(prefix + name) for name in gate_up_names]),
            down=self._load_output_projection(prefix + down_name),
        )
        self._validate_shapes(layer)
        return layer

    def _validate_shapes(self, layer: FusedLayer) -> None:
        hidden_size = self._config.hidden_size
        intermediate_size = layer.down.weight.shape[1]
        query_size = self._config.head_count * self._config.head_dim
        kv_size = self._config.kv_head_count * self._config.head_dim
        expected_shapes = [
            (query_size + 2 * kv_size, hidden_size),
            (hidden_size, query_size),
            (2 * intermediate_size, hidden_size),
            (hidden_size, intermediate_size),
        ]
        if [linear.weight.shape for linear in layer] != expected_shapes:
            raise ValueError(SHAPE_MISMATCH_MESSAGE)

    def _load_linear(self, module_name: str) -> LinearWeights:
        weight = self._tensors[f"{module_name}.weight"].to(self._device).float()
        bias = self._tensors.get(f"{module_name}.bias", torch.zeros(len(weight)))
        return LinearWeights(weight, bias.to(weight))

    def _interleave_rope_pairs(self, linear: LinearWeights) -> LinearWeights:
        """Make the two channels of each RoPE pair adjacent, so that RoPE is one complex multiplication."""
        order = torch.arange(len(linear.bias)).view(-1, 2, self._config.head_dim // 2).transpose(1, 2).flatten()
        return LinearWeights(linear.weight[order], linear.bias[order])

    def _load_norm_weight(self, tensor_name: str) -> Tensor:
        weight = self._tensors[tensor_name]
        if weight.shape != (self._config.hidden_size,):
            raise ValueError(SHAPE_MISMATCH_MESSAGE)
        # The backends divide by the L2 norm, not by the root mean square.
        return weight.to(self._device).float() * math.sqrt(self._config.hidden_size)

    def _load_output_projection(self, module_name: str) -> LinearWeights:
        """Return a projection that adds to the residual stream, multiplied by `residual_scale`."""
        weight, bias = self._load_linear(module_name)
        return LinearWeights(weight * self._config.residual_scale, bias * self._config.residual_scale)
