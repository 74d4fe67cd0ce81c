"""The forward pass, as numbered tasks in phases.

Any number of threads claim tasks from an atomic counter. A task starts when all tasks of earlier phases have finished.
"""

from hashlib import sha256
from pathlib import Path
from typing import Any

from numpy import float32

from fim_lsp.engine.backends.cpu_int8.attention import compute_attention
from fim_lsp.engine.backends.cpu_int8.gemm import multiply_panels
from fim_lsp.engine.backends.cpu_int8.rowwise import (
    apply_hadamard,
    apply_log_softmax,
    apply_rope,
    apply_swiglu_and_quantize,
    normalize_and_quantize,
    quantize_row,
    write_kv_cache,
)
from fim_lsp.engine.backends.cpu_int8.simd import increment_atomic, load_atomic, yield_thread
from fim_lsp.engine.backends.cpu_int8.tensors import (
    Activations,
    Array,
    AttentionScratch,
    Int8Model,
    KVCache,
    QuantizedLinear,
    StepState,
    compile_kernel,
)

# The phases of each layer, in order.
LAYER_PHASE_COUNT = 10
(
    ATTENTION_NORM,
    QKV,
    ROPE_AND_KV_WRITE,
    ATTENTION,
    QUANTIZE_ATTENTION,
    ATTENTION_OUT,
    MLP_NORM,
    GATE_UP,
    SWIGLU,
    DOWN,
) = range(LAYER_PHASE_COUNT)
# The phases after the last layer. They run only if the step has outputs.
OUTPUT_PHASE_COUNT = 3
FINAL_NORM, LM_HEAD, LOG_SOFTMAX = range(LAYER_PHASE_COUNT, LAYER_PHASE_COUNT + OUTPUT_PHASE_COUNT)

# Indices into StepState.counters.
CLAIMED_COUNTER = 0
FINISHED_COUNTER = 16
INTERRUPT_COUNTER = 32
COUNTER_ARRAY_LENGTH = 48

# Long sequential reads use memory bandwidth best, but smaller tasks let the threads finish at the same time.
GEMM_TASKS_PER_THREAD = 1
LM_HEAD_TASKS_PER_THREAD = 16
TOKENS_PER_ATTENTION_TASK = 4
SPINS_BEFORE_YIELDING = 30_000


@compile_kernel
def _get_linear(model: Int8Model, phase: int) -> QuantizedLinear:
    if phase == QKV:
        return model.qkv
    if phase == ATTENTION_OUT:
        return model.attention_out
    if phase == GATE_UP:
        return model.gate_up
    if phase == DOWN:
        return model.down
    return model.lm_head


@compile_kernel
def _count_tasks(model: Int8Model, step: StepState, phase: int) -> int:
    if phase in (QKV, ATTENTION_OUT, GATE_UP, DOWN):
        return step.thread_count * GEMM_TASKS_PER_THREAD
    if phase == LM_HEAD:
        return step.thread_count * LM_HEAD_TASKS_PER_THREAD
    if phase == ATTENTION:
        return model.kv_head_count * -(-step.token_count // TOKENS_PER_ATTENTION_TASK)
    if phase >= FINAL_NORM:
        return len(step.argmax_token_ids)
    return step.token_count


@compile_kernel
def _run_task(
    model: Int8Model,
    kv_cache: KVCache,
    activations: Activations,
    scratch: AttentionScratch,
    step: StepState,
    layer: int,
    phase: int,
    task_index: int,
) -> None:
    """Run one task of `phase`. In the row-wise phases, `task_index` is the row."""
    output_count = len(step.argmax_token_ids)
    if phase in (ATTENTION_NORM, MLP_NORM, FINAL_NORM):
        token_index = step.logits_indices[task_index] if phase == FINAL_NORM else task_index
        hidden_state = activations.residual[token_index]
        normalize_and_quantize(hidden_state, activations, task_index, model.norm_epsilon)
    elif phase == ROPE_AND_KV_WRITE:
        qkv = activations.projected[task_index]
        apply_rope(model, qkv, step.positions[task_index])
        write_kv_cache(model, kv_cache, layer, qkv, step.slot_mapping[task_index])
    elif phase == ATTENTION:
        kv_head, token_block = divmod(task_index, -(-step.token_count // TOKENS_PER_ATTENTION_TASK))
        first_token = token_block * TOKENS_PER_ATTENTION_TASK
        token_indices = range(first_token, min(step.token_count, first_token + TOKENS_PER_ATTENTION_TASK))
        compute_attention(model, kv_cache, activations, scratch, step, layer, kv_head, token_indices)
    elif phase == QUANTIZE_ATTENTION:
        quantize_row(activations.attention_output[task_index], activations, task_index, float32(1))
    elif phase == SWIGLU:
        apply_swiglu_and_quantize(activations, task_index, model.intermediate_size)
    elif phase == LOG_SOFTMAX:
        step.argmax_token_ids[task_index] = apply_log_softmax(step.logits[task_index, : model.vocabulary_size])
    else:
        linear = _get_linear(model, phase)
        accumulate = phase in (ATTENTION_OUT, DOWN)
        if phase == LM_HEAD:
            output = step.logits
            row_count = output_count
        else:
            output = activations.residual if accumulate else activations.projected
            row_count = step.token_count
        panel_count = linear.packed_weights.shape[1]
        task_count = _count_tasks(model, step, phase)
        panels = range(task_index * panel_count // task_count, (task_index + 1) * panel_count // task_count)
        multiply_panels(linear, layer, panels, activations, row_count, output, accumulate)


@compile_kernel
def _wait_for_tasks(counters: Array, task_count: int) -> None:
    """Spin until `task_count` tasks have finished."""
    spin_count = 0
    while load_atomic(counters, FINISHED_COUNTER) < task_count:
        spin_count += 1
        if spin_count > SPINS_BEFORE_YIELDING:
            yield_thread()


def _compile_entry_points(source_digest: int) -> tuple[Any, Any]:
    """Return the two kernels that Python calls.

    Numba keys its disk cache only on this file and on a closure's values. Both kernels therefore close over
    `source_digest`, which covers every module of this package.
    """

    def run_forward_tasks(
        model: Int8Model, kv_cache: KVCache, activations: Activations, scratch: AttentionScratch, step: StepState
    ) -> int:
        """Claim and run tasks of `step`. Return when all have finished, on whichever thread."""
        total_layer_phases = len(model.qkv.packed_weights) * LAYER_PHASE_COUNT
        output_phase_count = OUTPUT_PHASE_COUNT if len(step.argmax_token_ids) else 0
        task_id = increment_atomic(step.counters, CLAIMED_COUNTER)
        end_task_id = 0
        for phase_index in range(total_layer_phases + output_phase_count):
            if phase_index < total_layer_phases:
                layer, phase = divmod(phase_index, LAYER_PHASE_COUNT)
            else:
                layer = 0
                phase = FINAL_NORM + phase_index - total_layer_phases
            first_task_id = end_task_id
            end_task_id += _count_tasks(model, step, phase)
            while task_id < end_task_id:
                _wait_for_tasks(step.counters, first_task_id)
                if not load_atomic(step.counters, INTERRUPT_COUNTER):
                    _run_task(model, kv_cache, activations, scratch, step, layer, phase, task_id - first_task_id)
                increment_atomic(step.counters, FINISHED_COUNTER)
                task_id = increment_atomic(step.counters, CLAIMED_COUNTER)
        _wait_for_tasks(step.counters, end_task_id)
        return source_digest

    def apply_hadamard_to_rows(weights: Array) -> int:
        """Apply in place, to each row of `weights`, the rotation that a step applies to the MLP's activations."""
        for row in weights:
            scale = apply_hadamard(row)
            for i in range(len(row)):
                row[i] *= scale
        return source_digest

    return compile_kernel(run_forward_tasks, nogil=True, cache=True), compile_kernel(apply_hadamard_to_rows, cache=True)


_PACKAGE_SOURCE = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
run_forward_tasks, apply_hadamard_to_rows = _compile_entry_points(int.from_bytes(sha256(_PACKAGE_SOURCE).digest()[:7]))
