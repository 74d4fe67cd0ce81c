"""The torch and int8 backends, compared with transformers on each supported architecture."""

import pytest
import torch

from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, BackendSpec
from fim_lsp.engine.backends.forward_batch import ForwardBatch
from fim_lsp.engine.backends.interface import compute_kl_divergence, stack_logprobs
from fim_lsp.engine.backends.registry import create_model_runner
from fim_lsp.models.checkpoint import Checkpoint
from tests.support.models import NATIVE_VARIANTS, save_tiny_model

TOKEN_IDS = torch.randint(512, (40,), generator=torch.Generator().manual_seed(1)).tolist()


def compute_expected_and_actual_logprobs(directory, variant, backend, **save_options):
    with torch.no_grad():
        model = save_tiny_model(directory, variant, **save_options)
        expected = model(torch.tensor([TOKEN_IDS]), use_cache=False).logits[0].log_softmax(1)
    runner = create_model_runner(Checkpoint.from_directory(directory), backend, max_model_len=64)
    outputs = []
    for start, end in [(0, 30), (30, 31), (31, 40)]:
        outputs += runner.execute_model(ForwardBatch.from_sequence(TOKEN_IDS[start:end], start, end - start))
    return expected.numpy(), stack_logprobs(outputs)


@pytest.mark.parametrize("variant", NATIVE_VARIANTS)
def test_float32_logprobs_match_transformers(tmp_path, variant):
    expected, actual = compute_expected_and_actual_logprobs(tmp_path, variant, CPU_FLOAT32)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("variant", NATIVE_VARIANTS)
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float16"])
def test_reduced_precision_logprobs_are_close_to_transformers(tmp_path, variant, dtype):
    expected, actual = compute_expected_and_actual_logprobs(tmp_path, variant, BackendSpec("cpu", dtype))
    assert 0 < abs(compute_kl_divergence(expected, actual)) < 0.002


def test_sharded_checkpoint_logprobs_match_transformers(tmp_path):
    expected, actual = compute_expected_and_actual_logprobs(tmp_path, "llama", CPU_FLOAT32, max_shard_size="500KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
