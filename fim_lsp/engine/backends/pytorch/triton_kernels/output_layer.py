# mypy: allow-untyped-decorators
"""The output projection, and its reduction to each token's argmax and softmax normalizer."""

import triton
import triton.language as tl
from torch import Tensor

from fim_lsp.engine.backends.pytorch.quantization import QuantizedLinear
from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher, wait_for_previous_kernel
from fim_lsp.engine.backends.pytorch.triton_kernels.matmul import MatmulTile
from fim_lsp.engine.backends.pytorch.triton_kernels.projections import project_partial_sums

_BLOCK_SIZE = 2048


def compute_logits(
    launcher: KernelLauncher, inputs: Tensor, linear: QuantizedLinear, tile: MatmulTile
) -> tuple[Tensor, Tensor]:
    """Return [token, vocabulary] logits, and [3, token]: argmax token ids, their probabilities, and log-sum-exps."""
    (logits,) = project_partial_sums(launcher, inputs, linear, tile)
    token_count, vocabulary_size = logits.shape
    block_count = triton.cdiv(vocabulary_size, _BLOCK_SIZE)
    block_summaries = logits.new_empty((token_count, 3, block_count))
    summary = logits.new_empty((3, token_count))
    launcher.launch(
        _reduce_blocks_kernel,
        (token_count, block_count),
        logits,
        block_summaries,
        VOCABULARY_SIZE=vocabulary_size,
        BLOCK_SIZE=_BLOCK_SIZE,
    )
    launcher.launch(
        _merge_blocks_kernel,
        (token_count,),
        block_summaries,
        summary,
        BLOCK_COUNT=block_count,
        PADDED_BLOCK_COUNT=triton.next_power_of_2(block_count),
        num_warps=1,
    )
    return logits, summary


@triton.jit
def _reduce_blocks_kernel(
    logits: tl.tensor,
    block_summaries: tl.tensor,
    VOCABULARY_SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    wait_for_previous_kernel(DEPENDENT_LAUNCH)
    token = tl.program_id(0)
    block = tl.program_id(1)
    block_count = tl.num_programs(1)
    token_ids = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    values = tl.load(logits + token * VOCABULARY_SIZE + token_ids, token_ids < VOCABULARY_SIZE, -float("inf"))
    maximum, index = tl.max(values, 0, return_indices=True)
    outputs = block_summaries + token * 3 * block_count + block
    tl.store(outputs, maximum)
    tl.store(outputs + block_count, tl.sum(tl.exp(values - maximum)))
    tl.store(outputs + 2 * block_count, (block * BLOCK_SIZE + index).to(tl.float32))


@triton.jit
def _merge_blocks_kernel(
    block_summaries: tl.tensor,
    summary: tl.tensor,
    BLOCK_COUNT: tl.constexpr,
    PADDED_BLOCK_COUNT: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    wait_for_previous_kernel(DEPENDENT_LAUNCH)
    token = tl.program_id(0)
    token_count = tl.num_programs(0)
    blocks = tl.arange(0, PADDED_BLOCK_COUNT)
    inputs = block_summaries + token * 3 * BLOCK_COUNT + blocks
    maxima = tl.load(inputs, blocks < BLOCK_COUNT, -float("inf"))
    sums = tl.load(inputs + BLOCK_COUNT, blocks < BLOCK_COUNT, 0.0)
    token_ids = tl.load(inputs + 2 * BLOCK_COUNT, blocks < BLOCK_COUNT, 0.0)
    maximum, best_block = tl.max(maxima, 0, return_indices=True)
    total = tl.sum(sums * tl.exp(maxima - maximum))
    tl.store(summary + token, tl.sum(tl.where(blocks == best_block, token_ids, 0.0)))
    tl.store(summary + token_count + token, 1 / total)
    tl.store(summary + 2 * token_count + token, maximum + tl.log(total))
