"""Kernels for one token's row of activations. They are plain loops, which LLVM vectorizes."""

import numpy as np
from numpy import float32, int32

from fim_lsp.engine.backends.cpu_int8.cpu_features import PANEL_WIDTH, WEIGHT_ZERO_POINT
from fim_lsp.engine.backends.cpu_int8.simd import bitcast_to_float32, convert_to_float16_bits, select_max
from fim_lsp.engine.backends.cpu_int8.tensors import Activations, Array, Int8Model, KVCache, compile_kernel

INT8_MAX = 127
MIN_BUTTERFLY_STRIDE = 16


@compile_kernel
def approximate_exp(x: float32) -> float32:
    """Return exp(x) to 5 digits. A call to the library's exp would prevent vectorization of the calling loop."""
    # x * log2(e), clamped to [-120, 120].
    exponent = -select_max(-select_max(x * float32(1.442695041), float32(-120)), float32(-120))
    integer_exponent = np.rint(exponent)
    remainder = (exponent - integer_exponent) * float32(0.693147181)
    # The Taylor series of exp(remainder).
    series = float32(1 / 6) + remainder * (float32(1 / 24) + remainder * float32(1 / 120))
    series = float32(1) + remainder * (float32(1) + remainder * (float32(0.5) + remainder * series))
    return series * bitcast_to_float32(int32((int32(integer_exponent) + 127) << 23))


@compile_kernel
def reduce_max(values: Array) -> float32:
    maximum = values[0]
    for i in range(len(values)):
        maximum = select_max(maximum, values[i])
    return maximum


@compile_kernel
def quantize_row(values: Array, activations: Activations, row: int, scale: float32) -> None:
    """Quantize `scale * values` into `row` of the next GEMM's input."""
    max_magnitude = float32(1e-20)
    for i in range(len(values)):
        max_magnitude = select_max(max_magnitude, abs(values[i]))
    quantized = activations.quantized[row]
    factor = float32(INT8_MAX) / max_magnitude
    total = int32(0)
    for i in range(len(values)):
        quantized_value = int32(np.rint(values[i] * factor))
        quantized[i] = quantized_value
        total = int32(total + quantized_value)
    for i in range(len(values), -(-len(values) // PANEL_WIDTH) * PANEL_WIDTH):
        quantized[i] = 0
    activations.scales[row] = scale / factor
    activations.zero_point_corrections[row] = -WEIGHT_ZERO_POINT * total


@compile_kernel
def normalize_and_quantize(values: Array, activations: Activations, row: int, epsilon: float) -> None:
    """Quantize `values`, scaled to unit L2 norm, into `row`. The next projection includes the RMSNorm weight."""
    sum_of_squares = float32(0)
    for i in range(len(values)):
        sum_of_squares += values[i] * values[i]
    quantize_row(values, activations, row, float32(1 / np.sqrt(sum_of_squares + epsilon)))


@compile_kernel
def apply_hadamard(values: Array) -> float32:
    """Apply a Hadamard transform in place, to distribute outliers. Return the scale that makes it orthogonal."""
    stride = len(values)
    scale = float32(1)
    while stride % 2 == 0 and stride >= 2 * MIN_BUTTERFLY_STRIDE:
        stride //= 2
        scale *= float32(0.5**0.5)
        for start in range(0, len(values), 2 * stride):
            low = values[start : start + stride]
            high = values[start + stride :]
            for i in range(stride):
                low[i], high[i] = low[i] + high[i], low[i] - high[i]
    return scale


@compile_kernel
def apply_swiglu_and_quantize(activations: Activations, row: int, intermediate_size: int) -> None:
    gate = activations.projected[row, :intermediate_size]
    up = activations.projected[row, intermediate_size:]
    for i in range(intermediate_size):
        gate[i] *= up[i] / (float32(1) + approximate_exp(-gate[i]))
    quantize_row(gate, activations, row, apply_hadamard(gate))


@compile_kernel
def apply_rope(model: Int8Model, qkv: Array, position: int) -> None:
    """Rotate the queries and keys in `qkv` in place."""
    head_dim = model.head_dim
    cos_sin = model.rope_cos_sin[position]
    for head in range(model.head_count + model.kv_head_count):
        channels = qkv[head * head_dim :]
        for pair in range(head_dim // 2):
            real = channels[2 * pair]
            imaginary = channels[2 * pair + 1]
            cosine = cos_sin[2 * pair]
            sine = cos_sin[2 * pair + 1]
            channels[2 * pair] = real * cosine - imaginary * sine
            channels[2 * pair + 1] = real * sine + imaginary * cosine


@compile_kernel
def write_kv_cache(model: Int8Model, kv_cache: KVCache, layer: int, qkv: Array, slot: int) -> None:
    head_dim = model.head_dim
    padded_head_dim = kv_cache.values.shape[3] // PANEL_WIDTH
    block, offset = divmod(slot, PANEL_WIDTH)
    for head in range(model.kv_head_count):
        key = qkv[(model.head_count + head) * head_dim :]
        value = qkv[(model.head_count + model.kv_head_count + head) * head_dim :]
        cached_key = kv_cache.keys[layer, head, block, offset:]
        cached_value = kv_cache.values[layer, head, block, offset * padded_head_dim :]
        for i in range(head_dim):
            cached_key[i * PANEL_WIDTH] = convert_to_float16_bits(key[i])
            cached_value[i] = convert_to_float16_bits(value[i])


@compile_kernel
def apply_log_softmax(logits: Array) -> int:
    """Convert `logits` to log-probabilities in place, and return the argmax."""
    max_logit = reduce_max(logits)
    total = float32(0)
    for i in range(len(logits)):
        total += approximate_exp(logits[i] - max_logit)
    argmax = len(logits) - 1
    for i in range(len(logits)):
        argmax = min(argmax, i if logits[i] == max_logit else len(logits))
    log_sum_exp = max_logit + np.log(total)
    for i in range(len(logits)):
        logits[i] -= log_sum_exp
    return argmax
