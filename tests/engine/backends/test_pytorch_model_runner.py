"""CudaGraphRunner's padded steps: eagerly on the CPU in CI, and as CUDA graphs under `make gpu`."""

import pytest
import torch

from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, BackendSpec
from fim_lsp.engine.backends.forward_batch import ForwardBatch
from fim_lsp.engine.backends.interface import compute_kl_divergence, stack_logprobs
from fim_lsp.engine.backends.pytorch.model import TorchModel
from fim_lsp.engine.backends.pytorch.model_runner import CudaGraphRunner, TorchModelRunner
from fim_lsp.engine.backends.registry import iterate_backends, validate_backend
from fim_lsp.engine.backends.self_check import SELF_CHECK_MODEL_CONFIG
from fim_lsp.models.checkpoint import Checkpoint

CUDA_BACKENDS = [
    pytest.param(BackendSpec("cuda", dtype), marks=pytest.mark.gpu, id=dtype) for dtype in ("bfloat16", "float16")
]
# (start_position, token_count): a prefill, steps across the first kv_length bucket, a rollback, and the last slots.
STEPS = [
    (0, 500),
    (500, 200),
    (700, 40),
    (740, 260),
    (1000, 1),
    (1001, 3),
    (1004, 16),
    (1020, 7),
    (1027, 1),
    (1010, 5),
    (1015, 82),
    (1097, 3),
]


@pytest.mark.parametrize("backend", [CPU_FLOAT32, *CUDA_BACKENDS])
@torch.inference_mode()
def test_padded_steps_match_eager_steps(backend):
    checkpoint = Checkpoint.create_random(SELF_CHECK_MODEL_CONFIG | {"num_hidden_layers": 3})
    eager_runner = TorchModelRunner(TorchModel(checkpoint, CPU_FLOAT32, 1100))
    model = TorchModel(checkpoint, backend, 1100)
    model.kv_cache.fill_(torch.nan)
    graph_runner = CudaGraphRunner(model)
    for execute_bucket in graph_runner._steps.values():  # as graph capture does
        execute_bucket()
    assert sum(STEPS[-1]) == graph_runner.max_model_len
    results = []
    for start_position, token_count in STEPS:
        token_ids = torch.randint(256, (token_count,)).tolist()
        output_count = min(token_count, 4)
        batch = ForwardBatch.from_sequence(token_ids, start_position, output_count)
        expected = eager_runner.execute_model(batch)
        actual = graph_runner.execute_model(batch)
        results.append((expected, actual))
        host_blocks = [graph_runner.save_kv_block(block_index) for block_index in range(18)]
        model.kv_cache.zero_()
        for block_index, host_block in enumerate(host_blocks):
            graph_runner.restore_kv_block(block_index, host_block)
    # Compared after all steps, to detect a step that overwrites an earlier result.
    max_kl = 1e-6 if backend == CPU_FLOAT32 else 0.005
    for expected, actual in results:
        assert abs(compute_kl_divergence(stack_logprobs(expected), stack_logprobs(actual))) < max_kl
        assert [output.token_id for output in actual] == stack_logprobs(actual).argmax(1).tolist()


@pytest.mark.gpu
@torch.inference_mode()
def test_cuda_backend_is_selected_and_passes_its_self_check():
    backend = next(iterate_backends("auto"))
    assert backend.device == "cuda"
    validate_backend(backend)
