"""Attention in float32 over the float16 KV cache, for TILE_ROW_COUNT queries of one KV head at a time.

The queries of a tile share one pass over the sequence's slots. A branch's own slots follow row by row. Every sum runs
in position order, so a token's result is bit-identical in a branch and in the contiguous sequence.
"""

from numpy import float32

from fim_lsp.engine.backends.cpu_int8.cpu_features import PANEL_WIDTH
from fim_lsp.engine.backends.cpu_int8.rowwise import approximate_exp, reduce_max
from fim_lsp.engine.backends.cpu_int8.simd import (
    broadcast_float32,
    load_float16,
    load_float32,
    multiply_add,
    prefetch,
    store_float32,
)
from fim_lsp.engine.backends.cpu_int8.tensors import (
    TILE_ROW_COUNT,
    Activations,
    Array,
    AttentionScratch,
    Int8Model,
    KVCache,
    StepState,
    compile_kernel,
)

# Both in float16 elements.
CACHE_LINE_LENGTH = 32
PREFETCH_DISTANCE = 2048


@compile_kernel
def compute_attention(
    model: Int8Model,
    kv_cache: KVCache,
    activations: Activations,
    scratch: AttentionScratch,
    step: StepState,
    layer: int,
    kv_head: int,
    token_indices: range,
) -> None:
    """Write `activations.attention_output` for `token_indices` and the query heads that share `kv_head`.

    Queries are numbered by token, then by head within the group.
    """
    group_size = model.head_count // model.kv_head_count
    head_dim = model.head_dim
    padded_head_dim = scratch.outputs.shape[1]
    scale = float32(model.attention_scale)
    keys = kv_cache.keys[layer, kv_head]
    values = kv_cache.values[layer, kv_head]
    for first_query in range(token_indices.start * group_size, token_indices.stop * group_size, TILE_ROW_COUNT):
        query_count = min(TILE_ROW_COUNT, token_indices.stop * group_size - first_query)
        kv_length = 0
        for row in range(query_count):
            token_index, head = divmod(first_query + row, group_size)
            kv_length = max(kv_length, _get_visible_slots(step, token_index)[0])
            query = activations.projected[token_index, (kv_head * group_size + head) * head_dim :]
            _copy_scaled(query, scale, scratch.queries[row])
        for block in range(-(-kv_length // PANEL_WIDTH)):
            position = block * PANEL_WIDTH
            _multiply_tile(scratch.queries, head_dim, keys, position * head_dim, PANEL_WIDTH, scratch.scores, position)
        for row in range(query_count):
            sequence_length, branch_slots = _get_visible_slots(step, (first_query + row) // group_size)
            scores = scratch.scores[row]
            branch_scores = scratch.branch_scores[row]
            _compute_branch_scores(scratch.queries[row], keys, branch_slots, branch_scores)
            for i in range(len(branch_slots)):
                scores[sequence_length + i] = branch_scores[branch_slots.start + i]
            _apply_softmax(scores[: sequence_length + len(branch_slots)])
            for i in range(len(branch_slots)):
                branch_scores[branch_slots.start + i] = scores[sequence_length + i]
            # A weight of zero leaves this row's sum unchanged at the slots that only other rows attend to.
            for position in range(sequence_length, kv_length):
                scores[position] = 0
        for channel in range(0, padded_head_dim, PANEL_WIDTH):
            _multiply_tile(scratch.scores, kv_length, values, channel, padded_head_dim, scratch.outputs, channel)
        for row in range(query_count):
            token_index, head = divmod(first_query + row, group_size)
            branch_slots = _get_visible_slots(step, token_index)[1]
            _add_branch_values(scratch.branch_scores[row], values, branch_slots, scratch.outputs[row])
            output = activations.attention_output[token_index, (kv_head * group_size + head) * head_dim :]
            _copy_scaled(scratch.outputs[row], float32(1), output[:head_dim])


@compile_kernel
def _get_visible_slots(step: StepState, token_index: int) -> tuple[int, range]:
    """Return the number of sequence slots that a token attends to, and its branch's slots, which may be none."""
    prefix_length = step.prefix_lengths[token_index]
    branch_start = step.branch_starts[token_index]
    end_slot = step.slot_mapping[token_index] + 1
    if branch_start == prefix_length:
        return end_slot, range(0)
    return prefix_length, range(branch_start, end_slot)


@compile_kernel
def _compute_branch_scores(query: Array, keys: Array, slots: range, scores: Array) -> None:
    """Store at `slots` of `scores` the dot products of `query` and those slots' keys."""
    for first_slot in range(slots.start - slots.start % PANEL_WIDTH, slots.stop, PANEL_WIDTH):
        store_float32(scores, first_slot, broadcast_float32(float32(0)))
        _add_weighted_vectors(query, keys, first_slot * len(query), PANEL_WIDTH, scores, first_slot)


@compile_kernel
def _add_branch_values(weights: Array, values: Array, slots: range, output: Array) -> None:
    """Add to `output` the values at `slots`, each multiplied by its slot's entry of `weights`."""
    stride = len(output)
    slot_weights = weights[slots.start : slots.stop]
    for channel in range(0, stride, PANEL_WIDTH):
        _add_weighted_vectors(slot_weights, values, slots.start * stride + channel, stride, output, channel)


@compile_kernel
def _add_weighted_vectors(weights: Array, vectors: Array, offset: int, stride: int, output: Array, column: int) -> None:
    """Like `_multiply_tile` for one row, but continue the sum that is already in `output`."""
    total = load_float32(output, column)
    for i in range(len(weights)):
        total = multiply_add(total, load_float16(vectors, offset + i * stride), weights[i])
    store_float32(output, column, total)


@compile_kernel
def _multiply_tile(
    weights: Array, vector_count: int, vectors: Array, offset: int, stride: int, output: Array, column: int
) -> None:
    """For each row of `weights`, store at `column` of `output` the weighted sum of `vector_count` float16 vectors.

    The first vector is at `offset` in `vectors`, and each next one is `stride` elements further.
    """
    sum_0 = sum_1 = sum_2 = sum_3 = broadcast_float32(float32(0))
    for i in range(vector_count):
        for line_offset in range(0, PANEL_WIDTH, CACHE_LINE_LENGTH):
            prefetch(vectors, offset + i * stride + PREFETCH_DISTANCE + line_offset)
        vector = load_float16(vectors, offset + i * stride)
        sum_0 = multiply_add(sum_0, vector, weights[0, i])
        sum_1 = multiply_add(sum_1, vector, weights[1, i])
        sum_2 = multiply_add(sum_2, vector, weights[2, i])
        sum_3 = multiply_add(sum_3, vector, weights[3, i])
    store_float32(output[0], column, sum_0)
    store_float32(output[1], column, sum_1)
    store_float32(output[2], column, sum_2)
    store_float32(output[3], column, sum_3)


@compile_kernel
def _apply_softmax(scores: Array) -> None:
    max_score = reduce_max(scores)
    total = float32(0)
    for i in range(len(scores)):
        scores[i] = approximate_exp(scores[i] - max_score)
        total += scores[i]
    inverse_total = float32(1) / total
    for i in range(len(scores)):
        scores[i] *= inverse_total


@compile_kernel
def _copy_scaled(source: Array, factor: float32, target: Array) -> None:
    for i in range(len(target)):
        target[i] = source[i] * factor
