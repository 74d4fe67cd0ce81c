# mypy: allow-untyped-decorators
"""The main loop that all projections share: one tile of quantized weights times activations."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fim_lsp.engine.backends.pytorch import quantization
from fim_lsp.engine.backends.pytorch.quantization import QuantizedLinear
from fim_lsp.engine.backends.pytorch.triton_kernels.launch import (
    KernelLauncher,
    prefetch_to_l2,
    wait_for_previous_kernel,
)

INT4_GROUP_SIZE = tl.constexpr(quantization.INT4_GROUP_SIZE)
ZERO_POINT_STEPS = tl.constexpr(quantization.ZERO_POINT_STEPS)
CACHE_LINE_BYTES = tl.constexpr(128)


class MatmulTile(NamedTuple):
    """The work of one program. `column_count` counts stored columns, each of which holds two weights in 4 bits."""

    token_count: int
    row_count: int
    column_count: int
    # How many programs share the columns of the same rows.
    split_count: int
    warp_count: int
    stage_count: int
    # Load the program's weights into L2 while the previous kernel still runs.
    prefetch: bool = False


def launch_matmul(
    launcher: KernelLauncher,
    kernel: Any,
    inputs: Tensor,
    linear: QuantizedLinear,
    tile: MatmulTile,
    *arguments: Any,
    **constants: Any,
) -> None:
    """Launch a `kernel` whose first parameters are those of `multiply_tile`, followed by `arguments`."""
    grid = (
        triton.cdiv(len(inputs), tile.token_count),
        triton.cdiv(linear.output_size, tile.row_count),
        tile.split_count,
    )
    launcher.launch(
        kernel,
        grid,
        inputs,
        (linear.weight, linear.row_scales, linear.group_parameters, linear.bias),
        len(inputs),
        *arguments,
        INPUT_SIZE=linear.input_size,
        OUTPUT_SIZE=linear.output_size,
        BITS=linear.bits,
        TILE=tile,
        num_warps=tile.warp_count,
        num_stages=tile.stage_count,
        **constants,
    )


@triton.jit
def get_tile_indices(TILE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the program's token indices and weight row indices."""
    tokens = tl.program_id(0) * TILE.token_count + tl.arange(0, TILE.token_count)
    rows = tl.program_id(1) * TILE.row_count + tl.arange(0, TILE.row_count)
    return tokens, rows


@triton.jit
def multiply_tile(
    inputs: tl.tensor,
    linear: tl.tuple,
    token_count: tl.tensor,
    INPUT_SIZE: tl.constexpr,
    OUTPUT_SIZE: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> tl.tensor:
    """Return the program's float32 [token, row] tile of `inputs @ weight.T + bias`, over its split of the columns."""
    weight, row_scales, group_parameters, bias = linear
    STORED_SIZE: tl.constexpr = INPUT_SIZE // 2 if BITS == 4 else INPUT_SIZE
    BLOCK: tl.constexpr = TILE.column_count
    STEP_COUNT: tl.constexpr = (STORED_SIZE + BLOCK * TILE.split_count - 1) // (BLOCK * TILE.split_count)
    SPLIT_SIZE: tl.constexpr = STEP_COUNT * BLOCK
    IS_EXACT: tl.constexpr = SPLIT_SIZE * TILE.split_count == STORED_SIZE
    dtype = inputs.dtype.element_ty
    tokens, rows = get_tile_indices(TILE)
    # Rows past the end repeat the last one. No caller stores them.
    rows = tl.minimum(rows, OUTPUT_SIZE - 1)
    first_column = tl.program_id(2) * SPLIT_SIZE
    weight_rows = weight + rows[:, None] * STORED_SIZE
    input_rows = inputs + tokens[:, None] * INPUT_SIZE

    scales = tl.load(row_scales + rows)
    biases = tl.load(bias + rows, tl.program_id(2) == 0, 0.0)
    if TILE.prefetch and DEPENDENT_LAUNCH:
        LINE_SIZE: tl.constexpr = CACHE_LINE_BYTES // 2 if BITS == 16 else CACHE_LINE_BYTES
        for offset in tl.static_range(0, SPLIT_SIZE, 4 * LINE_SIZE):
            lines = first_column + tl.minimum(offset + tl.arange(0, 4) * LINE_SIZE, SPLIT_SIZE - 1)
            prefetch_to_l2(weight_rows + tl.minimum(lines, STORED_SIZE - 1)[None, :])
    wait_for_previous_kernel(DEPENDENT_LAUNCH)

    # The weights are the first operand, which tensor cores read from registers, where they are dequantized.
    accumulator = tl.zeros((rows.shape[0], tokens.shape[0]), tl.float32)
    for step in range(STEP_COUNT):
        start = first_column + step * BLOCK
        columns = (start + tl.arange(0, BLOCK))[None, :]
        input_mask = tokens[:, None] < token_count
        if IS_EXACT:
            stored = tl.load(weight_rows + columns)
        else:
            stored = tl.load(weight_rows + columns, columns < STORED_SIZE, 0)
            input_mask &= columns < STORED_SIZE
        if BITS == 4:
            GROUP_COUNT: tl.constexpr = STORED_SIZE // INT4_GROUP_SIZE
            groups = (start // INT4_GROUP_SIZE + tl.arange(0, BLOCK // INT4_GROUP_SIZE))[None, :]
            for half in tl.static_range(2):
                offsets = (2 * rows[:, None] + half) * GROUP_COUNT + groups
                parameters = tl.load(group_parameters + offsets, groups < GROUP_COUNT, 0)
                levels = dequantize_nibbles(stored >> 4 * half & 15, parameters).to(dtype)
                activations = tl.load(input_rows + half * STORED_SIZE + columns, input_mask, 0.0)
                accumulator = tl.dot(levels, tl.trans(activations), accumulator)
        else:
            activations = tl.load(input_rows + columns, input_mask, 0.0)
            accumulator = tl.dot(stored.to(dtype), tl.trans(activations), accumulator)
    return tl.trans(accumulator * scales[:, None] + biases[:, None])


@triton.jit
def dequantize_nibbles(nibbles: tl.tensor, parameters: tl.tensor) -> tl.tensor:
    """Return float32 levels for [row, column] `nibbles` and [row, group] `parameters`."""
    group_scales = (parameters >> 8 & 255).to(tl.float32)
    # As the top of the mantissa of 16.0, a nibble reads as 16 + nibble, with no slow integer conversion.
    shifted = (nibbles.to(tl.int32) << 19 | 0x41800000).to(tl.float32, bitcast=True)
    offsets = -group_scales * (16 + (parameters & 255).to(tl.float32) / ZERO_POINT_STEPS)
    grouped = tl.reshape(shifted, (parameters.shape[0], parameters.shape[1], INT4_GROUP_SIZE))
    return tl.reshape(grouped * group_scales[:, :, None] + offsets[:, :, None], nibbles.shape)
