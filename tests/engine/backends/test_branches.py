"""Branch tokens in a ForwardBatch, compared with the same tokens in the contiguous sequence."""

import numpy as np
import pytest

from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, CPU_INT8
from fim_lsp.engine.backends.forward_batch import BRANCH_SLOT_COUNT, Branch, ForwardBatch, Segment
from fim_lsp.engine.backends.interface import KV_BLOCK_SIZE, stack_logprobs
from fim_lsp.engine.backends.pytorch.model import TorchModel
from fim_lsp.engine.backends.pytorch.model_runner import CudaGraphRunner
from fim_lsp.engine.backends.registry import create_model_runner
from fim_lsp.engine.backends.self_check import SELF_CHECK_MODEL_CONFIG
from fim_lsp.models.checkpoint import Checkpoint

# Not a multiple of KV_BLOCK_SIZE, so that the last block is partial.
MAX_MODEL_LEN = 250
PROMPT = list(range(150))
PREFIX_LENGTHS = [150, 0, 64, 37]
RUNNER_FACTORIES = {
    "int8": lambda checkpoint: create_model_runner(checkpoint, CPU_INT8, MAX_MODEL_LEN, thread_count=2),
    "eager": lambda checkpoint: create_model_runner(checkpoint, CPU_FLOAT32, MAX_MODEL_LEN),
    "bucketed": lambda checkpoint: CudaGraphRunner(TorchModel(checkpoint, CPU_FLOAT32, MAX_MODEL_LEN)),
}
# The int8 results must be bit-identical.
TOLERANCES = {"int8": 0, "eager": 1e-4, "bucketed": 1e-4}


def create_runner(runner_name, head_count=4, kv_head_count=2):
    config = {"num_hidden_layers": 2, "num_attention_heads": head_count, "num_key_value_heads": kv_head_count}
    config["hidden_size"] = 32 * head_count
    return RUNNER_FACTORIES[runner_name](Checkpoint.create_random(SELF_CHECK_MODEL_CONFIG | config))


def compute_sequence_logprobs(runner, token_ids):
    outputs = []
    for start in range(0, len(token_ids), 32):
        chunk = token_ids[start : start + 32]
        outputs += runner.execute_model(ForwardBatch.from_sequence(chunk, start, len(chunk)))
    return stack_logprobs(outputs)


@pytest.mark.parametrize("runner_name", RUNNER_FACTORIES)
@pytest.mark.parametrize(("head_count", "kv_head_count"), [(4, 4), (6, 2), (4, 1)])
def test_branch_logprobs_equal_those_of_the_contiguous_sequence(runner_name, head_count, kv_head_count):
    runner = create_runner(runner_name, head_count, kv_head_count)
    # Four branches, and the sequence itself.
    branches = [Branch(length, MAX_MODEL_LEN + i * BRANCH_SLOT_COUNT) for i, length in enumerate(PREFIX_LENGTHS)]
    branches.insert(2, None)
    starts = [branch.prefix_length if branch else len(PROMPT) for branch in branches]
    continuations = np.random.default_rng(0).integers(256, size=(len(branches), BRANCH_SLOT_COUNT)).tolist()
    expected = [
        compute_sequence_logprobs(runner, PROMPT[:start] + token_ids)[start:]
        for start, token_ids in zip(starts, continuations, strict=True)
    ]
    compute_sequence_logprobs(runner, PROMPT)

    offset = 0
    # The totals select each tree bucket, and the last step fills the branches' slots.
    for token_count in [1, 3, 12] * 6:
        end = offset + token_count
        output_count = min(token_count, 2)
        segments = [
            Segment(token_ids[offset:end], start + offset, output_count, branch)
            for token_ids, start, branch in zip(continuations, starts, branches, strict=True)
        ]
        actual = stack_logprobs(runner.execute_model(ForwardBatch.from_segments(segments)))
        expected_rows = np.concatenate([logprobs[end - output_count : end] for logprobs in expected])
        np.testing.assert_allclose(actual, expected_rows, rtol=0, atol=TOLERANCES[runner_name])
        offset = end


@pytest.mark.parametrize("runner_name", RUNNER_FACTORIES)
def test_restoring_the_last_kv_block_preserves_the_scratch_slots(runner_name):
    runner = create_runner(runner_name)
    expected = compute_sequence_logprobs(runner, [1, 2, 3, 4])[3:]
    last_block_index = MAX_MODEL_LEN // KV_BLOCK_SIZE
    host_block = runner.save_kv_block(last_block_index)
    branch = Branch(prefix_length=1, first_slot=MAX_MODEL_LEN)
    runner.execute_model(ForwardBatch.from_segments([Segment([2, 3], 1, 0, branch)]))

    runner.restore_kv_block(last_block_index, host_block)

    actual = stack_logprobs(runner.execute_model(ForwardBatch.from_segments([Segment([4], 3, 1, branch)])))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCES[runner_name])
