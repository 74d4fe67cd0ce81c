"""The prefix cache with several prompts, on real model runners."""

import math
import random
import threading

import numpy as np
import pytest

from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, CPU_INT8
from fim_lsp.engine.backends.cpu_int8.thread_pool import AdaptiveThreadPool
from fim_lsp.engine.backends.registry import create_model_runner
from fim_lsp.engine.backends.self_check import SELF_CHECK_MODEL_CONFIG
from fim_lsp.engine.core.kv_cache_manager import KVCacheManager
from fim_lsp.engine.core.prefix_cache import PrefixCache
from fim_lsp.engine.core.scheduler import execute_step, run_to_completion
from fim_lsp.engine.core.sequence import SequenceRunner
from fim_lsp.models.checkpoint import Checkpoint
from tests.support.engines import compute_logprobs

CHECKPOINT = Checkpoint.create_random(SELF_CHECK_MODEL_CONFIG | {"num_hidden_layers": 2})
MAX_MODEL_LEN = 256
PROMPT_LENGTH = 150
BLOCKS_PER_PROMPT = 3
PROMPTS = [random.Random(seed).choices(range(256), k=PROMPT_LENGTH) for seed in range(3)]


def create_kv_cache_manager(max_offloaded_prompts, backend=CPU_INT8):
    model_runner = create_model_runner(CHECKPOINT, backend, MAX_MODEL_LEN)
    block_bytes = sum(array.nbytes for array in model_runner.save_kv_block(0))
    return KVCacheManager(
        PrefixCache(model_runner, budget_bytes=max_offloaded_prompts * BLOCKS_PER_PROMPT * block_bytes)
    )


@pytest.mark.parametrize("backend", [CPU_INT8, CPU_FLOAT32], ids=lambda backend: backend.dtype)
def test_interleaved_requests_give_the_same_logprobs_as_without_a_cache(backend):
    cache = create_kv_cache_manager(max_offloaded_prompts=2, backend=backend)
    reference_runner = create_model_runner(CHECKPOINT, backend, MAX_MODEL_LEN)
    rng = random.Random(0)
    sequence_runners = [SequenceRunner(cache, client_id) for client_id in ("a", "b")]
    active_requests = []
    checked_count = 0
    for _ in range(400):
        if len(active_requests) < 3:
            tokens = rng.choice(PROMPTS)[: rng.randint(1, PROMPT_LENGTH)] + rng.choices(range(2), k=rng.randint(0, 4))
            generator = rng.choice(sequence_runners).predict_next_token(tokens, lookahead_tokens=[0, 1])
            active_requests.append((tokens, generator))
        tokens, generator = rng.choice(active_requests)
        try:
            execute_step(next(generator))
        except StopIteration as stop:
            active_requests.remove((tokens, generator))
            np.testing.assert_allclose(stop.value.logprobs, compute_logprobs(reference_runner, tokens)[-1], atol=1e-4)
            checked_count += 1
    assert checked_count > 50


def test_earlier_prompt_within_the_byte_budget_needs_no_second_prefill():
    runner = SequenceRunner(create_kv_cache_manager(max_offloaded_prompts=1), "a")
    for prompt in PROMPTS:
        run_to_completion(runner.predict_next_token(prompt, []))
    assert [runner.count_uncached_tokens(prompt) > 140 for prompt in PROMPTS] == [True, False, False]
    previous_pass_count = runner.stats.forward_pass_count
    run_to_completion(runner.predict_next_token([*PROMPTS[1], 7], []))
    assert runner.stats.forward_pass_count == previous_pass_count + 1
    assert runner.count_uncached_tokens(PROMPTS[2]) == 0


def test_cached_prompts_are_private_to_their_client_and_dropped_on_release():
    cache = create_kv_cache_manager(max_offloaded_prompts=4)
    for prompt in PROMPTS:
        run_to_completion(SequenceRunner(cache, "a").predict_next_token(prompt, []))
    assert [SequenceRunner(cache, "b").count_uncached_tokens(prompt) for prompt in PROMPTS] == [PROMPT_LENGTH] * 3
    assert cache.prefix_cache.get_client_prompts("b") == []
    assert len(cache.prefix_cache.get_client_prompts("a")) == 3
    cache.release_client("a")
    assert cache.prefix_cache.get_client_prompts("a") == []


def test_interrupted_forward_passes_do_not_change_the_logprobs(monkeypatch):
    model_runner = create_model_runner(CHECKPOINT, CPU_INT8, MAX_MODEL_LEN)
    expected_logprobs = compute_logprobs(model_runner, PROMPTS[0])[-1]
    # Overwrite the KV cache.
    compute_logprobs(model_runner, PROMPTS[1])
    step_count = 0

    def interrupt_every_other_step(thread_pool, run_worker):
        """The step runs in another thread, so that the interrupt arrives at an arbitrary point of it."""
        nonlocal step_count
        step_count += 1
        worker_thread = threading.Thread(target=run_worker, args=[0])
        worker_thread.start()
        if step_count % 2:
            model_runner.interrupt()
        worker_thread.join()

    monkeypatch.setattr(AdaptiveThreadPool, "run_step", interrupt_every_other_step)
    prediction = run_to_completion(
        SequenceRunner(KVCacheManager(PrefixCache(model_runner)), "a").predict_next_token(PROMPTS[0], [])
    )
    np.testing.assert_array_equal(prediction.logprobs, expected_logprobs)
    assert step_count == 2 * math.ceil(PROMPT_LENGTH / model_runner.prefill_chunk_size)
