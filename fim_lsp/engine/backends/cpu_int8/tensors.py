"""The arrays that the kernels read and write. Channel axes are zero-padded to a multiple of PANEL_WIDTH."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# The number of rows that share one pass over the weights.
TILE_ROW_COUNT = 4


def compile_kernel(function: Function, **options: Any) -> Function:
    """Compile `function` with Numba. Without `options`, only other kernels can call the result."""
    options = options or {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    # Kernels allocate nothing, so they need no reference counts, on which the threads would contend.
    options = {"_nrt": False} | options
    return cast(Function, njit(function, fastmath=True, error_model="numpy", **options))


class QuantizedLinear(NamedTuple):
    """One projection of every decoder layer."""

    # [layer, panel, input_count / 4 * PANEL_WIDTH]. An int32 word holds the weights of four inputs for one output.
    packed_weights: Array
    # [layer, output]
    scales: Array
    biases: Array


class Int8Model(NamedTuple):
    qkv: QuantizedLinear
    attention_out: QuantizedLinear
    gate_up: QuantizedLinear
    down: QuantizedLinear
    lm_head: QuantizedLinear
    intermediate_size: int
    head_count: int
    kv_head_count: int
    head_dim: int
    vocabulary_size: int
    # Added to a row's sum of squares, not to their mean.
    norm_epsilon: float
    attention_scale: float
    # [position, cosine and sine of each channel pair]
    rope_cos_sin: Array


class KVCache(NamedTuple):
    """float16 bit patterns, indexed by [layer, KV head, block of PANEL_WIDTH slots]."""

    # Within a block: [channel, slot]
    keys: Array
    # Within a block: [slot, padded channel]
    values: Array


class Activations(NamedTuple):
    """Buffers with one row per token, shared by all threads."""

    residual: Array
    # The output of the latest QKV or gate-up projection.
    projected: Array
    attention_output: Array
    # The int8 input of the next GEMM, and a view of it as int32 words.
    quantized: Array
    quantized_words: Array
    # The dequantization scale of each row.
    scales: Array
    # The initial value of each row's accumulators, which cancels WEIGHT_ZERO_POINT.
    zero_point_corrections: Array


class AttentionScratch(NamedTuple):
    """Per-thread buffers with TILE_ROW_COUNT rows."""

    queries: Array
    # Indexed by position.
    scores: Array
    # The scores of a branch's own tokens, indexed by slot.
    branch_scores: Array
    outputs: Array


class StepState(NamedTuple):
    # As in ForwardBatch.
    positions: Array
    slot_mapping: Array
    prefix_lengths: Array
    branch_starts: Array
    logits_indices: Array
    token_count: int
    thread_count: int
    # One row for each of `logits_indices`. The step converts them to log-probabilities in place.
    logits: Array
    argmax_token_ids: Array
    # Atomic counts of claimed tasks, finished tasks and interrupts, each on its own cache line.
    counters: Array
