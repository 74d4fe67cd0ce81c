"""A checkpoint's weights, quantized one layer at a time on the device."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fim_lsp.engine.backends.pytorch.quantization import QuantizedLinear, quantize_linear
from fim_lsp.models.checkpoint import Checkpoint
from fim_lsp.models.weight_fusion import FusedWeights


class LayerWeights(NamedTuple):
    qkv: QuantizedLinear
    attention_output: QuantizedLinear
    # Rows alternate between gate and up.
    gate_up: QuantizedLinear
    down: QuantizedLinear
    # RMSNorm weights. Folding them into the projections would double the quantization error.
    attention_gain: Tensor
    mlp_gain: Tensor


class QuantizedWeights:
    def __init__(self, checkpoint: Checkpoint, weight_bits: int, dtype: torch.dtype, device: str) -> None:
        config = checkpoint.config
        weights = FusedWeights(checkpoint, device)
        quantize = partial(quantize_linear, dtype=dtype, device=device)
        # Four bits lose the most accuracy per byte saved in the vocabulary matrices and the QKV projection.
        sensitive_bits = max(8, weight_bits)
        # FoldedWeights gives gains for unit-length vectors.
        rms_scale = config.hidden_size**-0.5

        zero_bias = torch.zeros(len(weights.lm_head))
        self.lm_head = quantize(weights.lm_head, zero_bias, sensitive_bits)
        self.lm_head_gain = weights.final_norm_weight * rms_scale
        self.embedding = self.lm_head
        if weights.embedding is not weights.lm_head:
            self.embedding = quantize(weights.embedding, zero_bias, sensitive_bits)

        def quantize_layer(index: int) -> LayerWeights:
            qkv, attention_output, gate_up, down = weights.load_layer(index)
            attention_gain, mlp_gain = weights.load_norm_weights(index)
            interleaved_rows = torch.arange(len(gate_up.bias), device=device).view(2, -1).T.flatten()
            return LayerWeights(
                quantize(*qkv, sensitive_bits),
                quantize(*attention_output, weight_bits),
                quantize(gate_up.weight[interleaved_rows], gate_up.bias[interleaved_rows], weight_bits),
                quantize(*down, weight_bits),
                attention_gain * rms_scale,
                mlp_gain * rms_scale,
            )

        self.layers = [quantize_layer(index) for index in range(config.layer_count)]
