"""Tile sizes of the Triton kernels, by matrix shape, token count and GPU."""

from enum import Enum, auto

from triton import cdiv, next_power_of_2

from fim_lsp.engine.backends.pytorch.quantization import QuantizedLinear
from fim_lsp.engine.backends.pytorch.triton_kernels.attention import AttentionTile
from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher
from fim_lsp.engine.backends.pytorch.triton_kernels.matmul import MatmulTile

MAX_DECODE_TOKENS = 16


class Projection(Enum):
    QKV = auto()
    ATTENTION_OUTPUT = auto()
    GATE_UP = auto()
    DOWN = auto()
    LM_HEAD = auto()


def select_matmul_tile(
    launcher: KernelLauncher, projection: Projection, linear: QuantizedLinear, token_count: int
) -> MatmulTile:
    can_split = projection in (Projection.ATTENTION_OUTPUT, Projection.DOWN)
    if token_count <= MAX_DECODE_TOKENS:
        column_count = 64 if linear.bits == 16 else 128
        if projection is Projection.QKV:
            tile = MatmulTile(16, 16, 2 * column_count, 1, 2, 4, prefetch=True)
        else:
            tile = MatmulTile(16, 64, column_count, 1, 4, 4, prefetch=projection is not Projection.LM_HEAD)
    elif token_count <= 64 or projection is Projection.QKV:
        tile = MatmulTile(64, 64, 64, 1, 4, 4)
    else:
        tile = MatmulTile(128, 128, 32 if linear.bits == 4 else 64, 1, 8, 3)
    if not can_split:
        return tile
    program_count = cdiv(token_count, tile.token_count) * cdiv(linear.output_size, tile.row_count)
    step_count = cdiv(linear.weight.shape[1], tile.column_count)
    max_split_count = max(1, min(2 * launcher.multiprocessor_count // program_count, step_count // 2))
    return tile._replace(split_count=cdiv(step_count, cdiv(step_count, max_split_count)))


def select_attention_tile(
    launcher: KernelLauncher, head_count: int, kv_head_count: int, token_count: int
) -> AttentionTile:
    if token_count <= MAX_DECODE_TOKENS:
        split_count = min(32, next_power_of_2(cdiv(launcher.multiprocessor_count, kv_head_count)))
        return AttentionTile(16, 64, split_count, 4, 2)
    program_count = cdiv(token_count * head_count, 64)
    split_count = min(16, next_power_of_2(cdiv(launcher.multiprocessor_count, program_count)))
    # Before Hopper, tensor cores read keys and values from registers, and 64 slots would spill.
    slot_count = 64 if launcher.compute_capability >= 90 else 32
    return AttentionTile(64, slot_count, split_count, 4, 2)
