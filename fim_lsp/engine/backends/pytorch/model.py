"""The transformer in plain torch operators, for any device, with a static KV cache."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

from fim_lsp.engine.backends.backend_spec import BackendSpec
from fim_lsp.engine.backends.forward_batch import SCRATCH_SLOT_COUNT
from fim_lsp.models.checkpoint import Checkpoint
from fim_lsp.models.weight_fusion import FusedWeights, LinearWeights

# Up to this many tokens, plain matmuls beat the fused attention kernel, which leaves most of a GPU idle.
MAX_MATMUL_ATTENTION_TOKEN_COUNT = 64


class TreeMask(NamedTuple):
    """The arrays of a ForwardBatch that have these names, on the device."""

    slot_mapping: Tensor
    prefix_lengths: Tensor
    branch_starts: Tensor


class TorchModel:
    """The residual stream is float32, whatever the dtype of the weights."""

    def __init__(self, checkpoint: Checkpoint, backend: BackendSpec, max_model_len: int) -> None:
        config = checkpoint.config
        self.config = config
        self.device = backend.device
        self.max_model_len = max_model_len
        self._dtype: torch.dtype = getattr(torch, backend.dtype)
        # On NVIDIA GPUs a matmul can output float32, which saves a rounding and a pass over the result.
        is_nvidia = self.device == "cuda" and bool(torch.version.cuda)
        self._matmul_options: dict[str, Any] = {"out_dtype": torch.float32} if is_nvidia else {}
        self._has_float32_matmul_output = is_nvidia or self._dtype == torch.float32
        weights = FusedWeights(checkpoint)
        self._layers = [
            [self._move_to_device(projection) for projection in weights.load_fused_layer(layer_index)]
            for layer_index in range(config.layer_count)
        ]
        self._embedding = weights.embedding.to(self.device, self._dtype)
        has_tied_embedding = weights.lm_head is weights.embedding
        self._lm_head = self._embedding if has_tied_embedding else weights.lm_head.to(self.device, self._dtype)
        # With this weight, rms_norm outputs the unit L2 norm that the fused projections expect.
        self._unit_norm_weight = torch.full((config.hidden_size,), config.hidden_size**-0.5, device=self.device)
        self._final_norm_weight = weights.final_norm_weight.to(self.device) * self._unit_norm_weight
        self._rope_cos_sin = torch.from_numpy(config.compute_rope_cos_sin(max_model_len))[:, None].to(self.device)
        # The scratch slots are stored before the sequence, so that one slice covers them and any prefix.
        slot_count = max_model_len + SCRATCH_SLOT_COUNT
        self._slot_by_row = torch.arange(slot_count).roll(SCRATCH_SLOT_COUNT).to(self.device)
        self._row_by_slot = torch.arange(slot_count).roll(-SCRATCH_SLOT_COUNT).to(self.device)
        # [layer, 1, key heads then value heads, row, channel]. Pages become resident only when written.
        kv_cache_shape = (config.layer_count, 1, 2 * config.kv_head_count, slot_count, config.head_dim)
        self.kv_cache = torch.empty(kv_cache_shape, dtype=self._dtype, device=self.device)
        self.sequence_kv_cache = self.kv_cache[..., SCRATCH_SLOT_COUNT:, :]
        # Masked slots are still multiplied, so they must not hold NaN.
        self.kv_cache[..., :SCRATCH_SLOT_COUNT, :].zero_()

    def forward(
        self, token_ids: Tensor, positions: Tensor, kv_length: int, tree_mask: TreeMask | None = None
    ) -> Tensor:
        """Write `token_ids` to the KV cache, and return their final hidden states.

        Attention reads the first `kv_length` slots, and with `tree_mask` the scratch slots too. Without it, a token's
        slot is its position and the mask is causal. No shape depends on a tensor's values and nothing synchronizes
        with the device, so a call can be captured as a CUDA graph.
        """
        token_count = len(token_ids)
        head_count = self.config.head_count
        kv_head_count = self.config.kv_head_count
        head_dim = self.config.head_dim
        group_size = head_count // kv_head_count
        residual = self._embedding[token_ids].float() * self.config.embedding_scale
        rope_rotations = torch.view_as_complex(self._rope_cos_sin[positions])
        visible_rows = slice(SCRATCH_SLOT_COUNT if tree_mask is None else 0, SCRATCH_SLOT_COUNT + kv_length)
        written_rows = self._row_by_slot[positions if tree_mask is None else tree_mask.slot_mapping]
        is_masked = _compute_attention_mask(self._slot_by_row[visible_rows], positions, tree_mask)
        # The query heads that share a KV head are stacked on the sequence axis, so the KV cache is read once.
        mask = torch.where(is_masked, -math.inf, 0.0).repeat(group_size, 1)
        if self._has_float32_matmul_output and token_count <= MAX_MATMUL_ATTENTION_TOKEN_COUNT:
            compute_attention = self._compute_matmul_attention
        else:
            compute_attention = self._compute_fused_attention
            mask = mask.to(self._dtype)
        keys, values = self.kv_cache[:, :, :, visible_rows].chunk(2, 2)

        for layer, layer_cache, key, value in zip(self._layers, self.kv_cache[:, 0], keys, values, strict=True):
            qkv_projection, attention_out, gate_up, down = layer
            qkv = linear(self._apply_rms_norm(residual, self._unit_norm_weight), *qkv_projection)
            qkv = qkv.float().view(token_count, -1, head_dim)
            torch.view_as_complex(qkv[:, : head_count + kv_head_count].unflatten(2, (-1, 2))).mul_(rope_rotations)
            qkv_by_head = qkv.to(self._dtype).transpose(0, 1)
            layer_cache.index_copy_(1, written_rows, qkv_by_head[head_count:])
            query = qkv_by_head[:head_count].reshape(1, kv_head_count, group_size * token_count, head_dim)
            attention = compute_attention(query, key, value, mask)
            attention = attention.view(kv_head_count, group_size, token_count, head_dim).permute(2, 0, 1, 3)
            self._add_projection(residual, attention.reshape(token_count, -1), *attention_out)

            gate, up = linear(self._apply_rms_norm(residual, self._unit_norm_weight), *gate_up).chunk(2, 1)
            self._add_projection(residual, silu(gate).mul_(up), *down)
        return residual

    def compute_logprobs(self, hidden_states: Tensor) -> Tensor:
        logits = linear(self._apply_rms_norm(hidden_states, self._final_norm_weight), self._lm_head)
        return logits.log_softmax(1, dtype=torch.float32)

    def _compute_matmul_attention(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        masks = mask.expand(self.config.kv_head_count, -1, -1)
        scores = torch.baddbmm(masks, query[0], key[0].mT, alpha=self.config.attention_scale, **self._matmul_options)
        return scores.softmax(2).to(self._dtype) @ value[0]

    def _compute_fused_attention(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        return scaled_dot_product_attention(query, key, value, mask, scale=self.config.attention_scale)

    def _add_projection(self, residual: Tensor, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        if self._has_float32_matmul_output and bias is None:
            torch.addmm(residual, inputs, weight.T, out=residual, **self._matmul_options)
        else:
            residual.add_(linear(inputs, weight, bias))

    def _apply_rms_norm(self, hidden_states: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(hidden_states, weight.shape, weight, self.config.norm_epsilon).to(self._dtype)

    def _move_to_device(self, projection: LinearWeights) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias. A bias of all zeros becomes None."""
        weight = projection.weight.to(self.device, self._dtype)
        bias = projection.bias.to(self.device, self._dtype) if projection.bias.any() else None
        return weight, bias


def _compute_attention_mask(slots: Tensor, positions: Tensor, tree_mask: TreeMask | None) -> Tensor:
    """Return [token, slot], which is true where the token must not attend to that entry of `slots`."""
    if tree_mask is None:
        return slots > positions[:, None]
    is_outside_branch = (slots < tree_mask.branch_starts[:, None]) | (slots > tree_mask.slot_mapping[:, None])
    return is_outside_branch & (slots >= tree_mask.prefix_lengths[:, None])
