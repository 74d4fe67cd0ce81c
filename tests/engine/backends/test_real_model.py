"""Quantization, prefix caching and speculative decoding preserve the default model's outputs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, CPU_INT8
from fim_lsp.engine.backends.cpu_int8.cpu_features import INSTRUCTION_SET
from fim_lsp.engine.backends.interface import compute_kl_divergence
from fim_lsp.engine.backends.registry import create_model_runner
from fim_lsp.engine.core.kv_cache_manager import KVCacheManager
from fim_lsp.engine.core.prefix_cache import PrefixCache
from fim_lsp.engine.core.scheduler import iterate_outputs
from fim_lsp.engine.core.sequence import SequenceRunner
from fim_lsp.engine.decoding.greedy import generate_greedy
from fim_lsp.engine.protocol import GenerationRequest, TextDelta
from fim_lsp.models.checkpoint import Checkpoint
from fim_lsp.models.special_tokens import SpecialToken
from fim_lsp.models.tokenizer import ModelTokenizer
from tests.support.code_samples import CODE
from tests.support.engines import compute_logprobs

SAMPLE_TOKEN_COUNT = 384


def compute_sample_logprobs(runner, tokenizer):
    return np.concatenate([compute_logprobs(runner, tokenizer.encode(code)[:SAMPLE_TOKEN_COUNT]) for code in CODE])


@pytest.fixture(scope="module")
def expected_logprobs(granite, vocabulary):
    reference = AutoModelForCausalLM.from_pretrained(granite, dtype=torch.float32)
    with torch.no_grad():
        token_ids = torch.tensor([vocabulary.encode(code)[:SAMPLE_TOKEN_COUNT] for code in CODE])
        return reference(token_ids, use_cache=False).logits.flatten(0, 1).log_softmax(1).numpy()


@pytest.fixture(scope="module")
def int8_runner(granite):
    return create_model_runner(Checkpoint.from_directory(granite), CPU_INT8, 1024, thread_count=2)


def test_int8_logprobs_are_close_to_float32(int8_runner, vocabulary, expected_logprobs):
    divergence = compute_kl_divergence(expected_logprobs, compute_sample_logprobs(int8_runner, vocabulary))
    print(f"KL {divergence:.4f}")
    assert divergence <= 0.01


def test_avx2_int8_logprobs_are_close_to_float32(granite, expected_logprobs, tmp_path):
    cpu_overrides = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    output_path = tmp_path / "logprobs.npy"
    command = [sys.executable, "-m", "tests.engine.backends.test_real_model", granite, output_path]
    instruction_set = subprocess.check_output(command, env=os.environ | cpu_overrides)
    divergence = compute_kl_divergence(expected_logprobs, np.load(output_path))
    print(f"KL {divergence:.4f}")
    assert instruction_set.strip() == b"avx2"
    assert divergence <= 0.01


@pytest.mark.parametrize("chunk_size", [1, 8])
def test_int8_decode_and_draft_steps_equal_prefill_exactly(int8_runner, vocabulary, chunk_size):
    token_ids = vocabulary.encode(CODE[0])[:SAMPLE_TOKEN_COUNT]
    expected = compute_logprobs(int8_runner, token_ids)[-96:]
    actual = compute_logprobs(int8_runner, token_ids[-96:], SAMPLE_TOKEN_COUNT - 96, chunk_size)
    np.testing.assert_array_equal(actual, expected)


def test_float32_cached_speculative_decoding_matches_transformers_greedy_search(granite, vocabulary):
    model_runner = create_model_runner(Checkpoint.from_directory(granite), CPU_FLOAT32, 1024)
    sequence_runner = SequenceRunner(KVCacheManager(PrefixCache(model_runner, 10**8)))
    reference = AutoModelForCausalLM.from_pretrained(granite, dtype=torch.float32)
    lines = CODE[0].splitlines(keepends=True)
    sentinels = [SpecialToken(f"<|fim_{name}|>") for name in ("prefix", "suffix", "middle")]
    # The prompt grows, shrinks and is restored, all with one prefix cache.
    for line_count in (18, 19, 16, 19):
        prompt = (*sentinels[:2], "".join(lines[30:36]), sentinels[2], "".join(lines[:line_count]))
        lookup_text = "".join(lines[line_count : line_count + 2])
        request = GenerationRequest(prompt, ngram_lookup_text=lookup_text, max_tokens=16)
        outputs = iterate_outputs(generate_greedy(sequence_runner, vocabulary, request))
        actual = [output.text for output in outputs if isinstance(output, TextDelta)]
        prompt_ids = torch.tensor([vocabulary.encode_prompt(prompt)])
        expected_ids = reference.generate(
            prompt_ids, attention_mask=torch.ones_like(prompt_ids), max_new_tokens=16, do_sample=False
        )[0, prompt_ids.shape[1] :]
        assert actual == [vocabulary.get_token_bytes(token_id).decode() for token_id in expected_ids]


def save_int8_logprobs(model_directory, output_path):
    """The AVX2 test runs this in a subprocess, because Numba reads the CPU features once, at import."""
    runner = create_model_runner(Checkpoint.from_directory(model_directory), CPU_INT8, SAMPLE_TOKEN_COUNT, 2)
    np.save(output_path, compute_sample_logprobs(runner, ModelTokenizer(model_directory)))
    print(INSTRUCTION_SET)


if __name__ == "__main__":
    save_int8_logprobs(Path(sys.argv[1]), Path(sys.argv[2]))
