import pytest
import torch

from fim_lsp.engine.backends.forward_batch import BRANCH_SLOT_COUNT, Branch, ForwardBatch, Segment
from fim_lsp.engine.backends.interface import compute_kl_divergence, stack_logprobs
from fim_lsp.engine.backends.pytorch.triton_model import TritonModel
from fim_lsp.engine.backends.pytorch.triton_runner import TritonModelRunner
from fim_lsp.engine.backends.self_check import SELF_CHECK_MODEL_CONFIG
from fim_lsp.models.checkpoint import Checkpoint
from tests.support.models import save_tiny_model

TOKEN_IDS = torch.randint(256, (20,), generator=torch.Generator().manual_seed(1)).tolist()


def create_model(target, checkpoint, weight_bits=8):
    return TritonModel(checkpoint, weight_bits, 64, target.launcher, target.device, target.dtype)


@pytest.mark.parametrize(
    ("variant", "weight_bits", "max_kl"),
    [("qwen2", 16, 0.001), ("llama with biases", 8, 0.002), ("granite 4.0", 4, 0.05)],
)
def test_predictions_match_transformers(triton_target, tmp_path, variant, weight_bits, max_kl):
    with torch.no_grad():
        logits = save_tiny_model(tmp_path, variant)(torch.tensor([TOKEN_IDS]), use_cache=False).logits[0]
    runner = TritonModelRunner(create_model(triton_target, Checkpoint.from_directory(tmp_path), weight_bits))

    predictions = runner.execute_model(ForwardBatch.from_sequence(TOKEN_IDS[:17], 0, 2))
    saved_block = runner.save_kv_block(0)
    runner.execute_model(ForwardBatch.from_sequence([1], 0, 0))
    runner.restore_kv_block(0, saved_block)
    predictions += runner.execute_model(ForwardBatch.from_sequence(TOKEN_IDS[17:], 17, 3))

    logprobs = stack_logprobs(predictions)
    assert abs(compute_kl_divergence(logits[15:].log_softmax(1).numpy(), logprobs)) < max_kl
    assert [prediction.token_id for prediction in predictions] == logprobs.argmax(1).tolist()


def test_branches_in_one_batch_give_the_logprobs_that_they_give_alone(triton_target):
    runner = TritonModelRunner(create_model(triton_target, Checkpoint.create_random(SELF_CHECK_MODEL_CONFIG)))
    expected = runner.execute_model(ForwardBatch.from_sequence([1, 2, 6, 7], 0, 2))
    expected += runner.execute_model(ForwardBatch.from_sequence([3, 4, 5], 2, 2))

    segments = [Segment([6, 7], 2, 2, Branch(2, 64 + BRANCH_SLOT_COUNT)), Segment([4, 5], 3, 2, Branch(3, 64))]
    actual = runner.execute_model(ForwardBatch.from_segments(segments))

    assert abs(compute_kl_divergence(stack_logprobs(expected), stack_logprobs(actual))) < 1e-4


def test_tokens_past_the_kv_cache_are_refused(triton_target):
    runner = TritonModelRunner(create_model(triton_target, Checkpoint.create_random(SELF_CHECK_MODEL_CONFIG)))
    with pytest.raises(IndexError, match="position 64 in slot 64 is outside a KV cache with max_model_len 64"):
        runner.execute_model(ForwardBatch.from_sequence([1, 2], 63, 1))
