"""Compiles the kernels of a forward pass for a GPU that is not present, and prints their resource usage as JSON.

Usage: python -m tests.support.triton_compile COMPUTE_CAPABILITY MULTIPROCESSOR_COUNT WEIGHT_BITS TOKEN_COUNT...
It is a process of its own because the other tests import Triton in interpreter mode.
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher
from fim_lsp.engine.backends.pytorch.triton_model import DeviceBatch, TritonModel
from fim_lsp.models.checkpoint import Checkpoint

# One layer in the shape of Qwen2.5-Coder-1.5B.
MODEL_CONFIG = {
    "model_type": "qwen2",
    "num_hidden_layers": 1,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151_936,
}


@dataclass(frozen=True)
class CompilingLauncher(KernelLauncher):
    usage_by_kernel: dict = field(default_factory=dict)

    def launch(self, kernel, grid, *arguments, **options):
        def compile_kernel(*arguments, **options):
            compiled = kernel.warmup(*arguments, grid=grid, **options)
            if compiled.hash not in self.usage_by_kernel:
                self.usage_by_kernel[compiled.hash] = read_resource_usage(compiled)

        super().launch({grid: compile_kernel}, grid, *arguments, **options)


def read_resource_usage(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    register_count, stack_bytes = map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups())
    return {
        "name": compiled.name,
        "register_count": register_count,
        "spilled_bytes": stack_bytes,
        "shared_memory_bytes": compiled.metadata.shared,
    }


def main():
    compute_capability, multiprocessor_count, weight_bits, *token_counts = map(int, sys.argv[1:])
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", compute_capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    launcher = CompilingLauncher(compute_capability, multiprocessor_count)
    with torch.device("meta"):
        model = TritonModel(Checkpoint.create_random(MODEL_CONFIG), weight_bits, 4096, launcher, device="meta")
        for token_count in token_counts:
            batch = DeviceBatch(*torch.zeros((len(DeviceBatch._fields), token_count), dtype=torch.int32))
            model.compute_logits(model.forward(batch)[:16])
    print(json.dumps(list(launcher.usage_by_kernel.values())))


if __name__ == "__main__":
    main()
