# mypy: allow-untyped-decorators
"""The residual add, fused with the RMSNorm that follows it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher, wait_for_previous_kernel


def add_and_normalize(
    launcher: KernelLauncher, residual: Tensor, partial_sums: Tensor, gain: Tensor, epsilon: float, dtype: torch.dtype
) -> Tensor:
    """Add [split, token, channel] `partial_sums` to `residual` in place, and return its RMSNorm times `gain`."""
    token_count, hidden_size = residual.shape
    outputs = torch.empty_like(residual, dtype=dtype)
    launcher.launch(
        _add_and_normalize_kernel,
        (token_count,),
        *(residual, partial_sums, gain, outputs, epsilon),
        HIDDEN_SIZE=hidden_size,
        PADDED_SIZE=triton.next_power_of_2(hidden_size),
        SPLIT_COUNT=len(partial_sums),
        num_warps=16,
    )
    return outputs


@triton.jit
def _add_and_normalize_kernel(
    residual: tl.tensor,
    partial_sums: tl.tensor,
    gain: tl.tensor,
    outputs: tl.tensor,
    epsilon: tl.tensor,
    HIDDEN_SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    SPLIT_COUNT: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    channels = tl.arange(0, PADDED_SIZE)
    mask = channels < HIDDEN_SIZE
    offsets = tl.program_id(0) * HIDDEN_SIZE + channels
    gains = tl.load(gain + channels, mask)
    wait_for_previous_kernel(DEPENDENT_LAUNCH)
    values = tl.load(residual + offsets, mask, 0.0)
    for split in tl.static_range(SPLIT_COUNT):
        values += tl.load(partial_sums + split * tl.num_programs(0) * HIDDEN_SIZE + offsets, mask, 0.0)
    tl.store(residual + offsets, values, mask)
    tl.store(outputs + offsets, values * tl.rsqrt(tl.sum(values * values) / HIDDEN_SIZE + epsilon) * gains, mask)
