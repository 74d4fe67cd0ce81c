"""Measure a model runner's throughput, on random weights with the shape of the device's default model.

This needs no network, and on a GPU no package other than torch and transformers.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backends import registry
from fim_lsp.engine.backends.backend_spec import BACKENDS_BY_NAME, CPU_INT8, TRITON_WEIGHT_BITS, BackendSpec
from fim_lsp.engine.backends.forward_batch import BRANCH_SLOT_COUNT, MAX_BRANCH_COUNT, Branch, ForwardBatch, Segment
from fim_lsp.engine.backends.interface import ModelRunner
from fim_lsp.models.checkpoint import Checkpoint

BASE_CONFIG = {"model_type": "qwen2", "tie_word_embeddings": True, "num_hidden_layers": 28}
CONFIG_OVERRIDES_BY_MODEL = {
    registry.SMALL_MODEL: {
        "hidden_size": 1024,
        "intermediate_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "vocab_size": 100_352,
    },
    registry.LARGE_MODEL: {
        "hidden_size": 1536,
        "intermediate_size": 8960,
        "num_attention_heads": 12,
        "num_key_value_heads": 2,
        "vocab_size": 151_936,
    },
}
# The KV cache's slots after the context.
EXTRA_SLOT_COUNT = 64
COMPLETION_TOKEN_COUNT = 12
BASELINE_TOKEN_COUNT = 32
STEP_RUN_COUNT = 30


def measure_throughput(config: dict[str, Any], backend: BackendSpec, context_length: int) -> dict[str, float]:
    """Return the metrics by label, for a model with `config` and `context_length` tokens in its KV cache."""
    if backend.device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    max_model_len = context_length + EXTRA_SLOT_COUNT
    runner = registry.create_model_runner(
        Checkpoint.create_random(config), backend, max_model_len, torch.get_num_threads()
    )

    def measure_step_seconds(segments: list[Segment]) -> float:
        return _measure_median_seconds(partial(_execute_segments, runner, segments), STEP_RUN_COUNT)

    # First, because the other steps attend to the KV entries that it writes.
    prefill_seconds = _measure_median_seconds(partial(_run_prefill, runner, context_length), run_count=3)
    step_seconds = {count: measure_step_seconds([Segment([1] * count, context_length, count)]) for count in (1, 8, 16)}
    branch_segments = [
        Segment([1], context_length, 1, Branch(context_length, max_model_len + index * BRANCH_SLOT_COUNT))
        for index in range(MAX_BRANCH_COUNT)
    ]
    completion_seconds = _measure_median_seconds(partial(_run_completion, runner, context_length), run_count=9)
    metrics = {
        "prefill, tokens/s": context_length / prefill_seconds,
        "step of 1 token, ms": 1000 * step_seconds[1],
        "step of 8 tokens, ms": 1000 * step_seconds[8],
        "step of 16 tokens, ms": 1000 * step_seconds[16],
        f"step of {MAX_BRANCH_COUNT} branches, ms": 1000 * measure_step_seconds(branch_segments),
        "decode without drafts, tokens/s": 1 / step_seconds[1],
        f"completion of {COMPLETION_TOKEN_COUNT} tokens, ms": 1000 * completion_seconds,
        "bandwidth of a step, GB/s": _estimate_step_bytes(config, backend, context_length) / step_seconds[1] / 1e9,
    }
    # Before the two reference measurements allocate memory.
    if backend.device == "cuda":
        metrics["device memory, GB"] = torch.cuda.memory_reserved() / 1e9
        metrics["peak device memory, GB"] = torch.cuda.max_memory_reserved() / 1e9
    metrics["bandwidth of a sum, GB/s"] = _measure_memory_bandwidth(backend.device) / 1e9
    baseline_seconds = _measure_transformers_step_seconds(config, backend, context_length)
    metrics["speedup over transformers"] = baseline_seconds / step_seconds[1]
    return metrics


def _execute_segments(runner: ModelRunner, segments: list[Segment]) -> None:
    runner.execute_model(ForwardBatch.from_segments(segments))


def _run_prefill(runner: ModelRunner, context_length: int) -> None:
    for start in range(0, context_length, runner.prefill_chunk_size):
        end = min(context_length, start + runner.prefill_chunk_size)
        _execute_segments(runner, [Segment([1] * (end - start), start, output_count=int(end == context_length))])


def _run_completion(runner: ModelRunner, context_length: int) -> None:
    """A step of two prompt tokens yields the first token, and decode steps yield the rest."""
    _execute_segments(runner, [Segment([1, 1], context_length, 1)])
    for position in range(context_length + 2, context_length + 1 + COMPLETION_TOKEN_COUNT):
        _execute_segments(runner, [Segment([1], position, 1)])


def _estimate_step_bytes(config: dict[str, Any], backend: BackendSpec, context_length: int) -> float:
    """Return the size of the weights and KV entries that one step reads, without quantization scales."""
    layer_count = config["num_hidden_layers"]
    hidden_size = config["hidden_size"]
    kv_size = 2 * config["num_key_value_heads"] * hidden_size // config["num_attention_heads"]
    weight_bytes = {"int4": 0.5, "int8": 1, "float32": 4}.get(backend.dtype, 2)
    kv_element_bytes = 4 if backend.dtype == "float32" else 2
    # These two have at least 8 bits on every backend.
    qkv_and_lm_head_count = hidden_size * (layer_count * (hidden_size + kv_size) + config["vocab_size"])
    other_weight_count = layer_count * hidden_size * (hidden_size + 3 * config["intermediate_size"])
    kv_bytes = layer_count * context_length * kv_size * kv_element_bytes
    return qkv_and_lm_head_count * max(1, weight_bytes) + other_weight_count * weight_bytes + kv_bytes


def _measure_memory_bandwidth(device: str) -> float:
    """Return the bytes per second that a sum over one large tensor reads."""
    tensor = torch.ones(100_000_000, device=device)
    return tensor.nbytes / _measure_median_seconds(lambda: tensor.sum().item(), run_count=9)


def _measure_transformers_step_seconds(config: dict[str, Any], backend: BackendSpec, context_length: int) -> float:
    """Return the time per token of transformers' `generate`, in the closest floating-point dtype."""
    if backend in TRITON_WEIGHT_BITS:
        dtype = torch.bfloat16
    elif backend == CPU_INT8:
        dtype = torch.float32
    else:
        dtype = getattr(torch, backend.dtype)
    with torch.device(backend.device):
        model: Any = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=dtype)
        prompt = torch.ones(1, context_length, dtype=torch.long)

    def measure_generate_seconds(token_count: int) -> float:
        options = {"min_new_tokens": token_count, "max_new_tokens": token_count, "pad_token_id": 0}
        return _measure_median_seconds(lambda: model.generate(prompt, attention_mask=prompt, **options).tolist(), 1)

    return (measure_generate_seconds(1 + BASELINE_TOKEN_COUNT) - measure_generate_seconds(1)) / BASELINE_TOKEN_COUNT


def _measure_median_seconds(function: Callable[[], object], run_count: int) -> float:
    function()  # warm-up
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def _run_benchmark(backend: BackendSpec, notes: list[str], context_length: int) -> None:
    """Print `notes`, then the metrics of `backend` if it passes the self-check."""
    registry.validate_backend(backend)
    for note in notes:
        print(note)
    model_name = registry.select_default_model(backend)
    print(f"The shape of {model_name}, {backend.dtype} on {backend.device}, {context_length} tokens cached")
    config = BASE_CONFIG | CONFIG_OVERRIDES_BY_MODEL[model_name]
    for label, value in measure_throughput(config, backend, context_length).items():
        print(f"{label:<36}{value:>10,.2f}")


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--device", choices=["auto", "cuda", "mps", "cpu"], default="auto")
    selection.add_argument("--backend", choices=BACKENDS_BY_NAME, help="use this backend, with no fallback")
    parser.add_argument("--context", type=int, default=1024, help="tokens in the KV cache")
    options = parser.parse_args()
    run_benchmark = partial(_run_benchmark, context_length=options.context)
    try:
        if options.backend:
            run_benchmark(BACKENDS_BY_NAME[options.backend], [])
        else:
            registry.load_on_first_usable_backend(options.device, run_benchmark)
    except (RuntimeError, UserError) as error:
        parser.exit(1, f"Cannot benchmark {options.backend or options.device}: {error}\n")


if __name__ == "__main__":
    main()
