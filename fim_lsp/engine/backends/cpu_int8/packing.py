"""Quantizes a checkpoint into the arrays of the int8 backend. Only this conversion needs torch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fim_lsp.engine.backends.cpu_int8.array_names import (
    EMBEDDING_ARRAY,
    INTERMEDIATE_SIZE_ARRAY,
    get_linear_array_names,
)
from fim_lsp.engine.backends.cpu_int8.cpu_features import PANEL_WIDTH, WEIGHT_ZERO_POINT, round_up_to_panel
from fim_lsp.engine.backends.cpu_int8.forward import apply_hadamard_to_rows
from fim_lsp.engine.backends.cpu_int8.rotation import Rotation
from fim_lsp.engine.backends.cpu_int8.rowwise import INT8_MAX
from fim_lsp.engine.backends.cpu_int8.tensors import Array, QuantizedLinear
from fim_lsp.models.checkpoint import Checkpoint
from fim_lsp.models.weight_fusion import FusedWeights, LinearWeights

# The embedding and the LM head are converted in slices, so that neither is ever wholly in memory as float32.
SLICE_ROW_COUNT = 8192


def pack_checkpoint(checkpoint: Checkpoint) -> dict[str, Array]:
    """Return the converted arrays by name.

    The residual stream, the attention values and the MLP's activations are rotated, so that int8 is precise enough.
    """
    config = checkpoint.config
    weights = FusedWeights(checkpoint)
    rotate_residual = Rotation.create_for_size(config.hidden_size)
    rotate_values = Rotation(config.head_dim)
    first_value_row = (config.head_count + config.kv_head_count) * config.head_dim
    arrays: dict[str, Array] = {}

    def store_linear(linear_name: str, layer_index: int, layer_count: int, linear: QuantizedLinear) -> None:
        for field, array_name in get_linear_array_names(linear_name).items():
            array = getattr(linear, field)
            if layer_index == 0:
                arrays[array_name] = np.empty((layer_count, *array.shape), array.dtype)
            arrays[array_name][layer_index] = array

    for layer_index in range(config.layer_count):
        qkv, attention_out, gate_up, down = weights.load_fused_layer(layer_index)
        qkv.weight[first_value_row:] = rotate_values(qkv.weight[first_value_row:].T).T
        qkv.bias[first_value_row:] = rotate_values(qkv.bias[first_value_row:])
        apply_hadamard_to_rows(down.weight.numpy())
        attention_out = LinearWeights(rotate_values(attention_out.weight), attention_out.bias)
        # These projections read the residual stream, so their inputs are rotated.
        for name, (weight, bias) in {"qkv": qkv, "gate_up": gate_up}.items():
            linear = _quantize_linear(rotate_residual(weight), bias)
            store_linear(name, layer_index, config.layer_count, linear)
        # These add to the residual stream, so their outputs are rotated.
        for name, (weight, bias) in {"attention_out": attention_out, "down": down}.items():
            linear = _quantize_linear(rotate_residual(weight.T).T, rotate_residual(bias))
            store_linear(name, layer_index, config.layer_count, linear)

    lm_head_slices = [
        _quantize_linear(rotate_residual(rows.float() * weights.final_norm_weight), torch.zeros(len(rows)))
        for rows in weights.lm_head.split(SLICE_ROW_COUNT)
    ]
    store_linear("lm_head", 0, 1, QuantizedLinear(*map(np.concatenate, zip(*lm_head_slices, strict=True))))
    embedding_slices = [
        rotate_residual(rows.float() * config.embedding_scale).half()
        for rows in weights.embedding.split(SLICE_ROW_COUNT)
    ]
    arrays[EMBEDDING_ARRAY] = torch.cat(embedding_slices).numpy()
    arrays[INTERMEDIATE_SIZE_ARRAY] = np.array([down.weight.shape[1]])
    return arrays


def _quantize_linear(weight: Tensor, bias: Tensor) -> QuantizedLinear:
    """Quantize `weight`, of shape [output, input], with one symmetric scale per output channel."""
    output_padding, input_padding = (round_up_to_panel(size) - size for size in weight.shape)
    weight = pad(weight, (0, input_padding, 0, output_padding))
    scales = weight.abs().amax(1).clamp_(min=1e-12) / INT8_MAX
    quantized = ((weight / scales[:, None]).round_() + WEIGHT_ZERO_POINT).to(torch.int16).to(torch.uint8)
    # [panel, output within the panel, word]
    words = quantized.contiguous().view(torch.int32).view(len(weight) // PANEL_WIDTH, PANEL_WIDTH, -1)
    packed_weights = words.transpose(1, 2).flatten(1)
    return QuantizedLinear(packed_weights.numpy(), scales.numpy(), pad(bias, (0, output_padding)).numpy())
