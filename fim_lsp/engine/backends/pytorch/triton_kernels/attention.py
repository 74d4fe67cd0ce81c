# mypy: allow-untyped-decorators
"""Split-KV attention with a tree mask."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher, wait_for_previous_kernel

# Finite, so that a split with no visible slot gives a weight of zero and not NaN.
_MASKED_SCORE = tl.constexpr(-1e30)


class AttentionTile(NamedTuple):
    # Rows are (token, query head) pairs that share a key head.
    row_count: int
    slot_count: int
    # Split `s` reads blocks `s`, `s + split_count`, and so on.
    split_count: int
    warp_count: int
    stage_count: int


def compute_attention(
    launcher: KernelLauncher,
    queries: Tensor,
    kv_cache: Tensor,
    slot_mapping: Tensor,
    prefix_lengths: Tensor,
    branch_starts: Tensor,
    scale: float,
    tile: AttentionTile,
) -> Tensor:
    """Return [token, head * channel] attention outputs.

    `ForwardBatch` defines the tree mask. It is read on the device, so one CUDA graph serves every length.
    """
    token_count, head_count, head_dim = queries.shape
    kv_head_count = len(kv_cache) // 2
    group_size = head_count // kv_head_count
    partial_outputs = queries.new_empty((token_count * head_count, tile.split_count, head_dim), dtype=torch.float32)
    log_sum_exps = partial_outputs.new_empty(partial_outputs.shape[:2])
    outputs = queries.new_empty((token_count, head_count * head_dim))
    launcher.launch(
        _attend_split_kernel,
        (triton.cdiv(token_count * group_size, tile.row_count), kv_head_count, tile.split_count),
        *(queries, kv_cache, slot_mapping, prefix_lengths, branch_starts, partial_outputs, log_sum_exps),
        *(token_count, kv_cache.stride(0), scale),
        KV_HEAD_COUNT=kv_head_count,
        GROUP_SIZE=group_size,
        HEAD_DIM=head_dim,
        TILE=tile,
        num_warps=tile.warp_count,
        num_stages=tile.stage_count,
    )
    launcher.launch(
        _merge_splits_kernel,
        (token_count * head_count,),
        *(partial_outputs, log_sum_exps, outputs),
        SPLIT_COUNT=tile.split_count,
        HEAD_DIM=head_dim,
        num_warps=4 if tile.split_count > 4 else 1,
    )
    return outputs


@triton.jit(do_not_specialize=["token_count"])
def _attend_split_kernel(
    queries: tl.tensor,
    kv_cache: tl.tensor,
    slot_mapping: tl.tensor,
    prefix_lengths: tl.tensor,
    branch_starts: tl.tensor,
    partial_outputs: tl.tensor,
    log_sum_exps: tl.tensor,
    token_count: tl.tensor,
    cache_head_stride: tl.tensor,
    scale: tl.tensor,
    KV_HEAD_COUNT: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    wait_for_previous_kernel(DEPENDENT_LAUNCH)
    kv_head = tl.program_id(1)
    split = tl.program_id(2)
    rows = tl.program_id(0) * TILE.row_count + tl.arange(0, TILE.row_count)
    tokens = rows // GROUP_SIZE
    is_token = tokens < token_count
    query_rows = (tokens * KV_HEAD_COUNT + kv_head) * GROUP_SIZE + rows % GROUP_SIZE
    channels = tl.arange(0, HEAD_DIM)[None, :]
    query = tl.load(queries + query_rows[:, None] * HEAD_DIM + channels, is_token[:, None], 0.0)
    slot_count = cache_head_stride // HEAD_DIM
    prefix_end = tl.load(prefix_lengths + tokens, is_token, 0)
    branch_start = tl.load(branch_starts + tokens, is_token, 0)
    branch_end = tl.load(slot_mapping + tokens, is_token, -1) + 1
    is_contiguous = branch_start == prefix_end
    prefix_end = tl.where(is_contiguous, branch_end, prefix_end)
    # The loop skips the blocks between the longest prefix and the first branch.
    prefix_block_count = (tl.max(prefix_end) + TILE.slot_count - 1) // TILE.slot_count
    first_branch_block = tl.min(tl.where(is_contiguous, slot_count, branch_start)) // TILE.slot_count
    end_block = (tl.max(branch_end) + TILE.slot_count - 1) // TILE.slot_count
    skipped_block_count = tl.maximum(tl.minimum(first_branch_block, end_block) - prefix_block_count, 0)
    key_cache = kv_cache + kv_head * cache_head_stride
    value_cache = key_cache + KV_HEAD_COUNT * cache_head_stride

    maximum = tl.full(rows.shape, _MASKED_SCORE, tl.float32)
    total = tl.zeros(rows.shape, tl.float32)
    accumulator = tl.zeros(query.shape, tl.float32)
    for step in range(split, end_block - skipped_block_count, TILE.split_count):
        block = step + tl.where(step < prefix_block_count, 0, skipped_block_count)
        slots = block * TILE.slot_count + tl.arange(0, TILE.slot_count)
        offsets = slots[:, None] * HEAD_DIM + channels
        keys = tl.load(key_cache + offsets, slots[:, None] < slot_count, 0.0)
        values = tl.load(value_cache + offsets, slots[:, None] < slot_count, 0.0)
        is_in_branch = (slots[None, :] >= branch_start[:, None]) & (slots[None, :] < branch_end[:, None])
        is_visible = (slots[None, :] < prefix_end[:, None]) | is_in_branch
        scores = tl.where(is_visible, tl.dot(query, tl.trans(keys)) * scale, -float("inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights = tl.exp(scores - new_maximum[:, None])
        correction = tl.exp(maximum - new_maximum)
        total = total * correction + tl.sum(weights, 1)
        accumulator = tl.dot(weights.to(values.dtype), values, accumulator * correction[:, None])
        maximum = new_maximum
    # A split that saw a slot has a total of at least 1.
    total = tl.where(total == 0, 1.0, total)
    output_rows = query_rows * TILE.split_count + split
    tl.store(
        partial_outputs + output_rows[:, None] * HEAD_DIM + channels, accumulator / total[:, None], is_token[:, None]
    )
    tl.store(log_sum_exps + output_rows, maximum + tl.log(total), is_token)


@triton.jit
def _merge_splits_kernel(
    partial_outputs: tl.tensor,
    log_sum_exps: tl.tensor,
    outputs: tl.tensor,
    SPLIT_COUNT: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    wait_for_previous_kernel(DEPENDENT_LAUNCH)
    splits = tl.program_id(0) * SPLIT_COUNT + tl.arange(0, SPLIT_COUNT)
    channels = tl.arange(0, HEAD_DIM)
    partials = tl.load(partial_outputs + splits[:, None] * HEAD_DIM + channels[None, :])
    log_sum_exp = tl.load(log_sum_exps + splits)
    weights = tl.exp(log_sum_exp - tl.max(log_sum_exp))
    tl.store(outputs + tl.program_id(0) * HEAD_DIM + channels, tl.sum(partials * weights[:, None], 0) / tl.sum(weights))
