import json
import os
import subprocess
import sys

import pytest

# Compute capability, multiprocessor count, and the most shared memory that one block may use.
GPUS = {
    "A100": (80, 108, 163 * 1024),
    "RTX 3060": (86, 28, 99 * 1024),
    "RTX 4060": (89, 24, 99 * 1024),
    "H100": (90, 132, 227 * 1024),
}


@pytest.mark.parametrize(("gpu", "weight_bits"), [("A100", 16), ("RTX 3060", 4), ("RTX 4060", 8), ("H100", 8)])
def test_kernels_compile_without_spills_and_fit_shared_memory(gpu, weight_bits, tmp_path):
    compute_capability, multiprocessor_count, shared_memory_bytes = GPUS[gpu]
    arguments = map(str, [compute_capability, multiprocessor_count, weight_bits, 1, 16, 64, 512])
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.support.triton_compile", *arguments], env=environment
    )
    kernels = json.loads(output)
    assert len({kernel["name"] for kernel in kernels}) == 8
    assert [kernel for kernel in kernels if kernel["spilled_bytes"]] == []
    assert [kernel for kernel in kernels if kernel["shared_memory_bytes"] > shared_memory_bytes] == []
