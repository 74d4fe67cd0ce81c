# mypy: allow-untyped-decorators
"""The projections of a decoder layer, each with the operation that follows it fused in."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fim_lsp.engine.backends.pytorch.quantization import QuantizedLinear
from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher
from fim_lsp.engine.backends.pytorch.triton_kernels.matmul import (
    MatmulTile,
    get_tile_indices,
    launch_matmul,
    multiply_tile,
)


def project_qkv(
    launcher: KernelLauncher,
    inputs: Tensor,
    linear: QuantizedLinear,
    tile: MatmulTile,
    positions: Tensor,
    slot_mapping: Tensor,
    rope_cos_sin: Tensor,
    kv_cache: Tensor,
) -> Tensor:
    """Apply RoPE, write keys and values to `kv_cache` at `slot_mapping`, and return [token, head, channel] queries.

    `kv_cache` is [key heads then value heads, slot, channel]. A negative slot is padding and is not written.
    """
    cached_head_count, slot_count, head_dim = kv_cache.shape
    query_head_count = linear.output_size // head_dim - cached_head_count
    queries = inputs.new_empty((len(inputs), query_head_count, head_dim))
    launch_matmul(
        launcher,
        _project_qkv_kernel,
        inputs,
        linear,
        tile,
        *(positions, slot_mapping, rope_cos_sin, queries, kv_cache, slot_count * head_dim),
        QUERY_SIZE=query_head_count * head_dim,
        HEAD_DIM=head_dim,
    )
    return queries


def project_swiglu(launcher: KernelLauncher, inputs: Tensor, linear: QuantizedLinear, tile: MatmulTile) -> Tensor:
    """Return `silu(gate) * up`, where the rows of `linear` alternate between gate and up."""
    outputs = inputs.new_empty((len(inputs), linear.output_size // 2))
    launch_matmul(launcher, _project_swiglu_kernel, inputs, linear, tile, outputs)
    return outputs


def project_partial_sums(launcher: KernelLauncher, inputs: Tensor, linear: QuantizedLinear, tile: MatmulTile) -> Tensor:
    """Return float32 [split, token, row] partial sums. Unlike atomic adds, summing them later is deterministic."""
    partial_sums = inputs.new_empty((tile.split_count, len(inputs), linear.output_size), dtype=torch.float32)
    launch_matmul(launcher, _project_partial_sums_kernel, inputs, linear, tile, partial_sums)
    return partial_sums


@triton.jit(do_not_specialize=["token_count"])
def _project_qkv_kernel(
    inputs: tl.tensor,
    linear: tl.tuple,
    token_count: tl.tensor,
    positions: tl.tensor,
    slot_mapping: tl.tensor,
    rope_cos_sin: tl.tensor,
    queries: tl.tensor,
    kv_cache: tl.tensor,
    cache_head_stride: tl.tensor,
    INPUT_SIZE: tl.constexpr,
    OUTPUT_SIZE: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
    QUERY_SIZE: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    outputs = multiply_tile(inputs, linear, token_count, INPUT_SIZE, OUTPUT_SIZE, BITS, TILE, DEPENDENT_LAUNCH)
    tokens, rows = get_tile_indices(TILE)
    is_token = tokens < token_count
    slots = tl.load(slot_mapping + tokens, is_token, -1)[:, None]
    rope_offsets = tl.load(positions + tokens, is_token, 0)[:, None] * HEAD_DIM + rows[None, :] % HEAD_DIM
    cos, sin = _split_pairs(tl.load(rope_cos_sin + rope_offsets))
    even, odd = _split_pairs(outputs)
    rotated = tl.interleave(even * cos - odd * sin, even * sin + odd * cos)
    rows = rows[None, :]
    outputs = tl.where(rows < (QUERY_SIZE + OUTPUT_SIZE) // 2, rotated, outputs).to(queries.dtype.element_ty)
    tl.store(queries + tokens[:, None] * QUERY_SIZE + rows, outputs, is_token[:, None] & (rows < QUERY_SIZE))
    cache_offsets = (rows // HEAD_DIM - QUERY_SIZE // HEAD_DIM) * cache_head_stride + slots * HEAD_DIM + rows % HEAD_DIM
    tl.store(kv_cache + cache_offsets, outputs, (slots >= 0) & (rows >= QUERY_SIZE) & (rows < OUTPUT_SIZE))


@triton.jit(do_not_specialize=["token_count"])
def _project_swiglu_kernel(
    inputs: tl.tensor,
    linear: tl.tuple,
    token_count: tl.tensor,
    outputs: tl.tensor,
    INPUT_SIZE: tl.constexpr,
    OUTPUT_SIZE: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    gate_up = multiply_tile(inputs, linear, token_count, INPUT_SIZE, OUTPUT_SIZE, BITS, TILE, DEPENDENT_LAUNCH)
    gate, up = _split_pairs(gate_up)
    tokens = get_tile_indices(TILE)[0][:, None]
    columns = (tl.program_id(1) * (TILE.row_count // 2) + tl.arange(0, TILE.row_count // 2))[None, :]
    mask = (tokens < token_count) & (columns < OUTPUT_SIZE // 2)
    tl.store(outputs + tokens * (OUTPUT_SIZE // 2) + columns, gate * tl.sigmoid(gate) * up, mask)


@triton.jit(do_not_specialize=["token_count"])
def _project_partial_sums_kernel(
    inputs: tl.tensor,
    linear: tl.tuple,
    token_count: tl.tensor,
    partial_sums: tl.tensor,
    INPUT_SIZE: tl.constexpr,
    OUTPUT_SIZE: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    outputs = multiply_tile(inputs, linear, token_count, INPUT_SIZE, OUTPUT_SIZE, BITS, TILE, DEPENDENT_LAUNCH)
    tokens, rows = get_tile_indices(TILE)
    offsets = (tl.program_id(2) * token_count + tokens[:, None]) * OUTPUT_SIZE + rows[None, :]
    tl.store(partial_sums + offsets, outputs, (tokens[:, None] < token_count) & (rows[None, :] < OUTPUT_SIZE))


@triton.jit
def _split_pairs(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the even and the odd columns of `values`."""
    return tl.split(tl.reshape(values, (values.shape[0], values.shape[1] // 2, 2)))
