"""The model runner of the int8 CPU backend."""

import math
import mmap
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from fim_lsp.engine.backends.cpu_int8.array_names import (
    EMBEDDING_ARRAY,
    INTERMEDIATE_SIZE_ARRAY,
    get_linear_array_names,
)
from fim_lsp.engine.backends.cpu_int8.cpu_features import PANEL_WIDTH, round_up_to_panel
from fim_lsp.engine.backends.cpu_int8.forward import COUNTER_ARRAY_LENGTH, INTERRUPT_COUNTER, run_forward_tasks
from fim_lsp.engine.backends.cpu_int8.tensors import (
    TILE_ROW_COUNT,
    Activations,
    Array,
    AttentionScratch,
    Int8Model,
    KVCache,
    QuantizedLinear,
    StepState,
)
from fim_lsp.engine.backends.cpu_int8.thread_pool import AdaptiveThreadPool
from fim_lsp.engine.backends.forward_batch import MAX_BRANCH_COUNT, SCRATCH_SLOT_COUNT, ForwardBatch
from fim_lsp.engine.backends.interface import (
    KV_BLOCK_SIZE,
    MAX_DRAFT_TOKEN_COUNT,
    HostKVBlock,
    StepInterrupted,
    TokenLogprobs,
)
from fim_lsp.models.config import ModelConfig

# The most tokens in one step: a prefill chunk plus draft tokens.
MAX_STEP_TOKEN_COUNT = 64


class Int8ModelRunner:
    # An interrupt discards the chunk in progress, and larger chunks are barely faster.
    prefill_chunk_size = 48
    max_draft_token_count = MAX_DRAFT_TOKEN_COUNT
    max_batch_token_count = MAX_STEP_TOKEN_COUNT
    max_output_count = MAX_STEP_TOKEN_COUNT
    max_branch_count = MAX_BRANCH_COUNT

    def __init__(self, config: ModelConfig, arrays: Mapping[str, Array], max_model_len: int, thread_count: int) -> None:
        self.max_model_len = max_model_len
        self._embedding = arrays[EMBEDDING_ARRAY]
        self._model = _load_model(config, arrays, max_model_len)
        # Unused slots align the scratch slots to a KV block, so that restoring the last block does not overwrite them.
        self._gap_slot_count = -max_model_len % KV_BLOCK_SIZE
        slot_count = round_up_to_panel(max_model_len + self._gap_slot_count + SCRATCH_SLOT_COUNT)
        self._kv_cache = _allocate_kv_cache(config, slot_count)
        self._activations = _allocate_activations(config, self._model)
        self._scratch_by_thread = [_allocate_scratch(config, slot_count) for _ in range(thread_count)]
        self._thread_pool = AdaptiveThreadPool(thread_count)
        self._counters = np.zeros(COUNTER_ARRAY_LENGTH, np.int64)

    def execute_model(self, batch: ForwardBatch) -> list[TokenLogprobs]:
        token_count = len(batch)
        output_count = len(batch.logits_indices)
        # The kernels check no bounds.
        batch.validate_bounds(self.max_model_len)
        if not output_count <= token_count <= MAX_STEP_TOKEN_COUNT:
            raise IndexError(
                f"expected output_count ({output_count}) <= token_count ({token_count}) <= {MAX_STEP_TOKEN_COUNT}"
            )
        slot_offsets = np.where(batch.branch_starts < self.max_model_len, 0, self._gap_slot_count)
        self._activations.residual[:token_count] = 0
        self._activations.residual[:token_count, : self._embedding.shape[1]] = self._embedding[batch.token_ids]
        self._counters = np.zeros(COUNTER_ARRAY_LENGTH, np.int64)
        step = StepState(
            positions=batch.positions.astype(np.int64),
            slot_mapping=batch.slot_mapping + slot_offsets,
            prefix_lengths=batch.prefix_lengths.astype(np.int64),
            branch_starts=batch.branch_starts + slot_offsets,
            logits_indices=batch.logits_indices.astype(np.int64),
            token_count=token_count,
            thread_count=self._thread_pool.active_thread_count,
            logits=np.empty((output_count, self._model.lm_head.scales.shape[1]), np.float32),
            argmax_token_ids=np.zeros(output_count, np.int64),
            counters=self._counters,
        )

        def run_tasks(thread_index: int) -> None:
            scratch = self._scratch_by_thread[thread_index]
            run_forward_tasks(self._model, self._kv_cache, self._activations, scratch, step)

        self._thread_pool.run_step(run_tasks)
        if step.counters[INTERRUPT_COUNTER]:
            raise StepInterrupted
        logprobs = step.logits[:, : self._model.vocabulary_size]
        # Each row is copied, so that a cached result does not keep the other rows in memory.
        return [
            TokenLogprobs.from_logprobs(row.copy(), int(token_id))
            for row, token_id in zip(logprobs, step.argmax_token_ids, strict=True)
        ]

    def interrupt(self) -> None:
        self._counters[INTERRUPT_COUNTER] = 1

    def save_kv_block(self, block_index: int) -> HostKVBlock:
        return [view.copy() for view in self._get_kv_block(block_index)]

    def restore_kv_block(self, block_index: int, host_block: HostKVBlock) -> None:
        for view, host_array in zip(self._get_kv_block(block_index), host_block, strict=True):
            view[:] = host_array

    def _get_kv_block(self, block_index: int) -> list[Array]:
        panel_count = KV_BLOCK_SIZE // PANEL_WIDTH
        return [array[:, :, block_index * panel_count : (block_index + 1) * panel_count] for array in self._kv_cache]


def _load_model(config: ModelConfig, arrays: Mapping[str, Array], max_model_len: int) -> Int8Model:
    def load_linear(linear_name: str) -> QuantizedLinear:
        array_names = get_linear_array_names(linear_name)
        return QuantizedLinear(**{field: _copy_to_huge_pages(arrays[name]) for field, name in array_names.items()})

    return Int8Model(
        qkv=load_linear("qkv"),
        attention_out=load_linear("attention_out"),
        gate_up=load_linear("gate_up"),
        down=load_linear("down"),
        lm_head=load_linear("lm_head"),
        intermediate_size=int(arrays[INTERMEDIATE_SIZE_ARRAY][0]),
        head_count=config.head_count,
        kv_head_count=config.kv_head_count,
        head_dim=config.head_dim,
        vocabulary_size=len(arrays[EMBEDDING_ARRAY]),
        norm_epsilon=config.norm_epsilon * config.hidden_size,
        attention_scale=float(config.attention_scale),
        rope_cos_sin=config.compute_rope_cos_sin(max_model_len).reshape(max_model_len, -1),
    )


def _allocate_kv_cache(config: ModelConfig, slot_count: int) -> KVCache:
    block_shape = (config.layer_count, config.kv_head_count, slot_count // PANEL_WIDTH)
    return KVCache(
        keys=_allocate_zeros((*block_shape, PANEL_WIDTH * config.head_dim), np.uint16),
        values=_allocate_zeros((*block_shape, PANEL_WIDTH * round_up_to_panel(config.head_dim)), np.uint16),
    )


def _allocate_activations(config: ModelConfig, model: Int8Model) -> Activations:
    # A GEMM tile may read past the last token's row.
    row_count = MAX_STEP_TOKEN_COUNT + TILE_ROW_COUNT
    max_channel_count = max(linear.scales.shape[1] for linear in (model.qkv, model.gate_up, model.down))
    quantized = _allocate_zeros((row_count, max_channel_count), np.int8)
    return Activations(
        residual=_allocate_zeros((row_count, round_up_to_panel(config.hidden_size))),
        projected=_allocate_zeros((row_count, max_channel_count)),
        attention_output=_allocate_zeros((row_count, config.head_count * config.head_dim)),
        quantized=quantized,
        quantized_words=quantized.view(np.int32),
        scales=_allocate_zeros((row_count,)),
        zero_point_corrections=_allocate_zeros((row_count,), np.int32),
    )


def _allocate_scratch(config: ModelConfig, slot_count: int) -> AttentionScratch:
    return AttentionScratch(
        queries=_allocate_zeros((TILE_ROW_COUNT, config.head_dim)),
        scores=_allocate_zeros((TILE_ROW_COUNT, slot_count)),
        branch_scores=_allocate_zeros((TILE_ROW_COUNT, slot_count)),
        outputs=_allocate_zeros((TILE_ROW_COUNT, round_up_to_panel(config.head_dim))),
    )


def _copy_to_huge_pages(array: Array) -> Array:
    """On a mapped file's small pages a step takes a third longer, and the OS may evict them while idle."""
    copy = _allocate_zeros(array.shape, array.dtype, use_huge_pages=True)
    copy[:] = array
    return copy


def _allocate_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32, *, use_huge_pages: bool = False) -> Array:
    """Return an array that is aligned for SIMD loads, and whose pages become resident only when written."""
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    if use_huge_pages and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # the OS has no transparent huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, memory)
