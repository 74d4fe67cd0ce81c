"""Identifies a backend by its device and the dtype of its weights."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class BackendSpec:
    device: str
    dtype: Literal["int8", "int4", "fused bfloat16", "bfloat16", "float16", "float32"]


CPU_INT8 = BackendSpec("cpu", "int8")
# The reference that the self-check compares other backends with.
CPU_FLOAT32 = BackendSpec("cpu", "float32")
CUDA_BFLOAT16 = BackendSpec("cuda", "bfloat16")
CUDA_FLOAT16 = BackendSpec("cuda", "float16")
MPS_FLOAT16 = BackendSpec("mps", "float16")
GPU_INT8 = BackendSpec("cuda", "int8")
GPU_INT4 = BackendSpec("cuda", "int4")
GPU_FUSED_BFLOAT16 = BackendSpec("cuda", "fused bfloat16")
# The backends that run on the Triton kernels. They are never selected automatically.
TRITON_WEIGHT_BITS = {GPU_INT8: 8, GPU_INT4: 4, GPU_FUSED_BFLOAT16: 16}
BACKENDS_BY_NAME = {
    f"{backend.device}-{backend.dtype.replace(' ', '-')}": backend
    for backend in (CPU_INT8, CPU_FLOAT32, CUDA_BFLOAT16, CUDA_FLOAT16, MPS_FLOAT16, *TRITON_WEIGHT_BITS)
}
