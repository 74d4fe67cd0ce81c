import os
import subprocess
import sys

import numpy as np
import pytest

from fim_lsp.engine.backends.backend_spec import CPU_INT8
from fim_lsp.engine.backends.cpu_int8.cpu_features import IS_X86
from fim_lsp.engine.backends.forward_batch import ForwardBatch
from fim_lsp.engine.backends.registry import create_model_runner
from fim_lsp.engine.backends.self_check import SELF_CHECK_MODEL_CONFIG
from fim_lsp.models.checkpoint import Checkpoint
from tests.support.engines import compute_logprobs

CHECKPOINT = Checkpoint.create_random(SELF_CHECK_MODEL_CONFIG | {"num_hidden_layers": 3})
TOKEN_IDS = list(range(200))


@pytest.mark.parametrize(("thread_count", "chunk_size"), [(1, 1), (2, 3), (2, 64), (5, 7)])
def test_int8_logprobs_do_not_depend_on_thread_count_or_chunk_size(thread_count, chunk_size):
    expected = compute_logprobs(create_model_runner(CHECKPOINT, CPU_INT8, 200, thread_count=1), TOKEN_IDS)
    runner = create_model_runner(CHECKPOINT, CPU_INT8, 200, thread_count)
    np.testing.assert_array_equal(compute_logprobs(runner, TOKEN_IDS, chunk_size=chunk_size), expected)


@pytest.mark.parametrize(
    ("token_ids", "start_position"),
    [([1] * 65, 0), ([1, 2], 99), ([256], 0)],
    ids=["too many tokens", "beyond max_model_len", "token id outside the vocabulary"],
)
def test_out_of_bounds_int8_step_raises_index_error(token_ids, start_position):
    with pytest.raises(IndexError):
        create_model_runner(CHECKPOINT, CPU_INT8, 100).execute_model(
            ForwardBatch.from_sequence(token_ids, start_position, 1)
        )


def test_portable_int8_kernels_pass_the_self_check():
    """test_real_model.py covers the AVX2 kernels."""
    script = """
from fim_lsp.engine.backends.backend_spec import CPU_INT8
from fim_lsp.engine.backends.cpu_int8.cpu_features import INSTRUCTION_SET
from fim_lsp.engine.backends.registry import validate_backend
validate_backend(CPU_INT8)
print(INSTRUCTION_SET)"""
    if IS_X86:
        cpu_overrides = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+avx,+f16c"}
    else:
        cpu_overrides = {"NUMBA_CPU_FEATURES": "+neon"}
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | cpu_overrides)
    assert output.split() == [b"portable"]
