"""Estimate whether a model fits in this machine's GPU memory or RAM."""

import psutil

from fim_lsp.cli.model_inventory import ModelEntry
from fim_lsp.engine.backends.registry import query_free_gpu_memory

GPU_BYTES_PER_PARAMETER = 2
# More than 1, because memory usage peaks while the weights are converted to int8.
INT8_BYTES_PER_PARAMETER = 2
FLOAT32_BYTES_PER_PARAMETER = 4
# For the KV cache and the libraries.
OVERHEAD_BYTES = 1.4e9
# The remainder is reserved for the operating system and the editor.
USABLE_MEMORY_FRACTION = 0.8


class MemoryEstimator:
    def __init__(self, device: str) -> None:
        self._free_gpu_bytes = max(query_free_gpu_memory().values(), default=0) if device in ("auto", "cuda") else 0
        self._usable_ram_bytes = USABLE_MEMORY_FRACTION * psutil.virtual_memory().total

    def select_device(self, entry: ModelEntry) -> str | None:
        """Return "GPU" or "CPU" where the model fits, "no" if it fits neither, or None if its size is unknown."""
        if entry.billions is None:
            return None
        parameter_count = entry.billions * 1e9
        if parameter_count * GPU_BYTES_PER_PARAMETER + OVERHEAD_BYTES <= self._free_gpu_bytes:
            return "GPU"
        cpu_bytes_per_parameter = INT8_BYTES_PER_PARAMETER if entry.fast else FLOAT32_BYTES_PER_PARAMETER
        if parameter_count * cpu_bytes_per_parameter + OVERHEAD_BYTES <= self._usable_ram_bytes:
            return "CPU"
        return "no"
