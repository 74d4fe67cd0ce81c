"""The forward pass of a Llama-like model on the fused Triton kernels."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fim_lsp.engine.backends.forward_batch import SCRATCH_SLOT_COUNT
from fim_lsp.engine.backends.pytorch.quantized_weights import QuantizedWeights
from fim_lsp.engine.backends.pytorch.triton_kernels.attention import compute_attention
from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher
from fim_lsp.engine.backends.pytorch.triton_kernels.normalization import add_and_normalize
from fim_lsp.engine.backends.pytorch.triton_kernels.output_layer import compute_logits
from fim_lsp.engine.backends.pytorch.triton_kernels.projections import (
    project_partial_sums,
    project_qkv,
    project_swiglu,
)
from fim_lsp.engine.backends.pytorch.triton_tiles import Projection, select_attention_tile, select_matmul_tile
from fim_lsp.models.checkpoint import Checkpoint

SUPPORTED_HEAD_DIMS = (16, 32, 64, 128)


class DeviceBatch(NamedTuple):
    """The per-token arrays of a ForwardBatch, on the device. A padding token has slot -1 and zeros elsewhere."""

    token_ids: Tensor
    positions: Tensor
    slot_mapping: Tensor
    prefix_lengths: Tensor
    branch_starts: Tensor


class TritonModel:
    """Activations and the KV cache are in `dtype`. The residual stream and all sums are float32."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        weight_bits: int,
        max_model_len: int,
        launcher: KernelLauncher,
        device: str = "cuda",
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        self._config = config = checkpoint.config
        if config.head_dim not in SUPPORTED_HEAD_DIMS:
            raise RuntimeError(f"the Triton kernels do not support head_dim {config.head_dim}")
        self.max_model_len = max_model_len
        self._launcher = launcher
        self._dtype = dtype
        self._weights = QuantizedWeights(checkpoint, weight_bits, dtype, device)
        self._embedding_scales = self._weights.embedding.row_scales[:, None] * config.embedding_scale
        self._rope_cos_sin = torch.from_numpy(config.compute_rope_cos_sin(max_model_len)).to(device)
        # Masked slots are still multiplied, so they must not hold NaN.
        self.kv_cache = torch.zeros(
            (config.layer_count, 2 * config.kv_head_count, max_model_len + SCRATCH_SLOT_COUNT, config.head_dim),
            dtype=dtype,
            device=device,
        )

    def forward(self, batch: DeviceBatch) -> Tensor:
        """Write the tokens to the KV cache and return their final, normalized hidden states.

        Nothing waits for the device, so a call can be captured as a CUDA graph.
        """
        config = self._config
        launcher = self._launcher
        weights = self._weights
        token_count = len(batch.token_ids)
        first_layer = weights.layers[0]
        qkv_tile = select_matmul_tile(launcher, Projection.QKV, first_layer.qkv, token_count)
        output_tile = select_matmul_tile(
            launcher, Projection.ATTENTION_OUTPUT, first_layer.attention_output, token_count
        )
        gate_up_tile = select_matmul_tile(launcher, Projection.GATE_UP, first_layer.gate_up, token_count)
        down_tile = select_matmul_tile(launcher, Projection.DOWN, first_layer.down, token_count)
        attention_tile = select_attention_tile(launcher, config.head_count, config.kv_head_count, token_count)
        residual = weights.embedding.weight[batch.token_ids] * self._embedding_scales[batch.token_ids]
        normalize = partial(add_and_normalize, launcher, residual, epsilon=config.norm_epsilon, dtype=self._dtype)

        # The first normalization has nothing to add.
        partial_sums = residual.new_empty((0, *residual.shape))
        for layer, kv_cache in zip(weights.layers, self.kv_cache, strict=True):
            hidden = normalize(partial_sums, layer.attention_gain)
            queries = project_qkv(
                launcher, hidden, layer.qkv, qkv_tile, batch.positions, batch.slot_mapping, self._rope_cos_sin, kv_cache
            )
            attended = compute_attention(
                launcher,
                queries,
                kv_cache,
                batch.slot_mapping,
                batch.prefix_lengths,
                batch.branch_starts,
                config.attention_scale,
                attention_tile,
            )
            partial_sums = project_partial_sums(launcher, attended, layer.attention_output, output_tile)
            hidden = normalize(partial_sums, layer.mlp_gain)
            hidden = project_swiglu(launcher, hidden, layer.gate_up, gate_up_tile)
            partial_sums = project_partial_sums(launcher, hidden, layer.down, down_tile)
        return normalize(partial_sums, weights.lm_head_gain)

    def compute_logits(self, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits and their summary, as the kernel function of this name does."""
        tile = select_matmul_tile(self._launcher, Projection.LM_HEAD, self._weights.lm_head, len(hidden_states))
        return compute_logits(self._launcher, hidden_states, self._weights.lm_head, tile)
