"""Prefill and decode throughput of the engine and of llama-server, on the same token ids."""

import math
import time
from statistics import median

from fim_lsp.benchmarks.llama_vim_baseline import LlamaVimBaseline
from fim_lsp.benchmarks.metrics import Metrics
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.completion.prompt_builder import PromptBuilder
from fim_lsp.completion.window.selector import WindowSelector
from fim_lsp.config.settings import Settings
from fim_lsp.datasets.replay_samples import ReplaySample
from fim_lsp.engine.core.loaded_model import LoadedModel
from fim_lsp.engine.core.model_loader import load_model
from fim_lsp.engine.core.scheduler import iterate_outputs, run_to_completion
from fim_lsp.engine.core.sequence import SequenceRunner
from fim_lsp.engine.decoding.greedy import decode_tokens
from fim_lsp.engine.decoding.token_healing import HealingPrefix
from fim_lsp.engine.protocol import GenerationRequest
from fim_lsp.privacy.redaction import redact_secrets
from fim_lsp.prompt.segment_order import PromptParts, assemble_prompt
from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.tree import SyntaxTree

PREFILL_TOKEN_COUNT = 1024
PREFILL_RUN_COUNT = 5
MAX_SAMPLES = 30
MAX_OUTPUT_TOKENS = 24


def compare_engines(
    samples: list[ReplaySample], settings: Settings, baseline: LlamaVimBaseline
) -> tuple[Metrics, Metrics]:
    """Return the metrics of the engine and of `baseline`.

    The decode rate is measured on the greedy first line of up to `MAX_SAMPLES` samples, and excludes their prefill.
    """
    model = load_model(build_engine_config(settings), lambda _: None)
    code_token_ids = model.tokenizer.encode("".join(sample.text_above + sample.text_below for sample in samples))
    # Repeated, so that every run has a full prompt however short the samples are.
    code_token_ids = code_token_ids * PREFILL_TOKEN_COUNT
    engine_prefill_seconds = []
    baseline_prefill_seconds = []
    for run_index in range(PREFILL_RUN_COUNT):
        offset = run_index * PREFILL_TOKEN_COUNT
        token_ids = code_token_ids[offset : offset + PREFILL_TOKEN_COUNT]
        start_time = time.perf_counter()
        run_to_completion(SequenceRunner(model.kv_cache_manager, object()).predict_next_token(token_ids, []))
        engine_prefill_seconds.append(time.perf_counter() - start_time)
        baseline_prefill_seconds.append(baseline.time_greedy_completion(token_ids, 1)["prompt_ms"] / 1000)

    engine_token_count = 0
    baseline_token_count = 0
    engine_decode_seconds = 0.0
    baseline_decode_seconds = 0.0
    for sample in samples[:: math.ceil(len(samples) / MAX_SAMPLES)]:
        prompt_token_ids = _encode_prompt(model, sample, settings)
        token_count, seconds = _time_line_decode(model, prompt_token_ids)
        if token_count:
            timings = baseline.time_greedy_completion(prompt_token_ids, token_count + 1)
            engine_token_count += token_count
            engine_decode_seconds += seconds
            baseline_token_count += timings["predicted_n"] - 1
            baseline_decode_seconds += timings["predicted_ms"] / 1000
    return (
        _build_metrics(engine_prefill_seconds, engine_token_count / engine_decode_seconds),
        _build_metrics(baseline_prefill_seconds, baseline_token_count / baseline_decode_seconds),
    )


def _build_metrics(prefill_seconds: list[float], decode_tokens_per_second: float) -> Metrics:
    return {
        "engine: prefill tok/s": PREFILL_TOKEN_COUNT / median(prefill_seconds),
        "engine: writing tok/s": decode_tokens_per_second,
    }


def _encode_prompt(model: LoadedModel, sample: ReplaySample, settings: Settings) -> list[int]:
    language = detect_language(sample.path)
    selector = WindowSelector(language, settings, SyntaxTree(language))
    window = selector.select_window(sample.text_above, sample.text_below)
    builder = PromptBuilder.for_model(model.ready, settings)
    parts = PromptParts(redact_secrets(window.prefix), redact_secrets(window.suffix), window.anchor)
    prompt, _ = assemble_prompt(builder.template, builder.order, parts)
    return model.tokenizer.encode_prompt(prompt)


def _time_line_decode(model: LoadedModel, prompt_token_ids: list[int]) -> tuple[int, float]:
    """Decode one line. Return the token count and the seconds, both without the first token, which prefill yields."""
    runner = SequenceRunner(model.kv_cache_manager, object())
    # Prefill without a draft, so that every decode step is timed. The decode loop finds this prediction in the cache.
    run_to_completion(runner.predict_next_token(prompt_token_ids, []))
    request = GenerationRequest(prompt=(), max_tokens=MAX_OUTPUT_TOKENS, single_line=True)
    start_time = time.perf_counter()
    list(iterate_outputs(decode_tokens(runner, model.tokenizer, request, prompt_token_ids, HealingPrefix(""))))
    return runner.stats.generated_token_count - 1, time.perf_counter() - start_time
