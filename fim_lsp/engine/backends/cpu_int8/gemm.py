"""int8 GEMM. Each panel of weights is read from memory once, and all rows reuse it from the CPU cache."""

from numpy import float32

from fim_lsp.engine.backends.cpu_int8.cpu_features import PANEL_WIDTH
from fim_lsp.engine.backends.cpu_int8.simd import (
    Value,
    accumulate_dot,
    broadcast_int32,
    dequantize,
    load_float32,
    load_int32,
    multiply_add,
    prefetch,
    store_float32,
)
from fim_lsp.engine.backends.cpu_int8.tensors import (
    TILE_ROW_COUNT,
    Activations,
    Array,
    QuantizedLinear,
    compile_kernel,
)

# Both in int32 words.
CACHE_LINE_LENGTH = 16
PREFETCH_DISTANCE = 1024

# The offset of the first word to prefetch, and the stride in words per loop iteration.
PrefetchPlan = tuple[int, int]


@compile_kernel
def multiply_panels(
    linear: QuantizedLinear,
    layer: int,
    panels: range,
    activations: Activations,
    row_count: int,
    output: Array,
    accumulate: bool,
) -> None:
    """Multiply the first `row_count` quantized rows by `panels` of `linear`.

    The result is added to `output` if `accumulate` is true, and overwrites it otherwise.
    """
    panel_length = linear.packed_weights.shape[2]
    tile_count = -(-row_count // TILE_ROW_COUNT)
    for panel in panels:
        weights = linear.packed_weights[layer, panel]
        for first_row in range(0, row_count, TILE_ROW_COUNT):
            # To keep the memory bus busy, each tile of this panel prefetches an equal part of the next panel.
            if tile_count == 1 or (first_row == 0 and panel == panels.start):
                prefetch_plan = PREFETCH_DISTANCE, PANEL_WIDTH
            elif panel + 1 < panels.stop:
                tile_index = first_row // TILE_ROW_COUNT
                prefetch_plan = panel_length + tile_index * panel_length // tile_count, -(-PANEL_WIDTH // tile_count)
            else:
                prefetch_plan = 0, 0
            if row_count - first_row > 1:
                tile_sums = _accumulate_tile(weights, activations, first_row, prefetch_plan)
                for index in range(min(TILE_ROW_COUNT, row_count - first_row)):
                    row = first_row + index
                    scale = activations.scales[row]
                    _write_output(linear, layer, panel, tile_sums[index], scale, output[row], accumulate)
            else:
                sums = _accumulate_row(weights, activations, first_row, prefetch_plan)
                _write_output(linear, layer, panel, sums, activations.scales[first_row], output[first_row], accumulate)


@compile_kernel
def _load_weights(weights: Array, index: int, prefetch_plan: PrefetchPlan) -> Value:
    offset, stride = prefetch_plan
    for line_offset in range(0, PANEL_WIDTH, CACHE_LINE_LENGTH):
        prefetch(weights, offset + index * stride + line_offset * stride // PANEL_WIDTH)
    return load_int32(weights, index * PANEL_WIDTH)


@compile_kernel
def _accumulate_row(weights: Array, activations: Activations, row: int, prefetch_plan: PrefetchPlan) -> Value:
    sums = broadcast_int32(activations.zero_point_corrections[row])
    inputs = activations.quantized_words[row]
    for i in range(len(weights) // PANEL_WIDTH):
        sums = accumulate_dot(sums, _load_weights(weights, i, prefetch_plan), inputs[i])
    return sums


@compile_kernel
def _accumulate_tile(
    weights: Array, activations: Activations, first_row: int, prefetch_plan: PrefetchPlan
) -> tuple[Value, ...]:
    corrections = activations.zero_point_corrections[first_row:]
    inputs = activations.quantized_words[first_row:]
    sums_0 = broadcast_int32(corrections[0])
    sums_1 = broadcast_int32(corrections[1])
    sums_2 = broadcast_int32(corrections[2])
    sums_3 = broadcast_int32(corrections[3])
    for i in range(len(weights) // PANEL_WIDTH):
        weight_words = _load_weights(weights, i, prefetch_plan)
        sums_0 = accumulate_dot(sums_0, weight_words, inputs[0, i])
        sums_1 = accumulate_dot(sums_1, weight_words, inputs[1, i])
        sums_2 = accumulate_dot(sums_2, weight_words, inputs[2, i])
        sums_3 = accumulate_dot(sums_3, weight_words, inputs[3, i])
    return sums_0, sums_1, sums_2, sums_3


@compile_kernel
def _write_output(
    linear: QuantizedLinear, layer: int, panel: int, sums: Value, row_scale: float32, output: Array, accumulate: bool
) -> None:
    """Dequantize `sums`, add the bias, and store the panel in the row `output`."""
    first_channel = panel * PANEL_WIDTH
    products = dequantize(sums, load_float32(linear.scales[layer], first_channel))
    result = multiply_add(load_float32(linear.biases[layer], first_channel), products, row_scale)
    if accumulate:
        result = multiply_add(result, load_float32(output, first_channel), float32(1))
    store_float32(output, first_channel, result)
