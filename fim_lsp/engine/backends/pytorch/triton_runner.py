"""Runs the Triton model in padded token-count buckets, each replayed as one CUDA graph."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from fim_lsp.engine.backends.forward_batch import MAX_BRANCH_COUNT, ForwardBatch
from fim_lsp.engine.backends.interface import TokenLogprobs
from fim_lsp.engine.backends.pytorch.model_runner import (
    MAX_GRAPH_OUTPUT_COUNT,
    StepOutput,
    TensorCacheRunner,
    build_token_logprobs,
    capture_cuda_graphs,
)
from fim_lsp.engine.backends.pytorch.triton_model import DeviceBatch, TritonModel

TOKEN_COUNT_BUCKETS = (1, 2, 4, 8, 16, 64, 128, 256, 512)


def _select_bucket(token_count: int) -> int:
    return next(bucket for bucket in TOKEN_COUNT_BUCKETS if token_count <= bucket)


class TritonModelRunner(TensorCacheRunner):
    max_batch_token_count = TOKEN_COUNT_BUCKETS[-1]
    max_output_count = MAX_GRAPH_OUTPUT_COUNT
    max_branch_count = MAX_BRANCH_COUNT
    prefill_chunk_size = TOKEN_COUNT_BUCKETS[-1] - MAX_GRAPH_OUTPUT_COUNT

    def __init__(self, model: TritonModel) -> None:
        super().__init__(model.kv_cache, model.max_model_len)
        self._model = model
        device = model.kv_cache.device
        # The rows of a DeviceBatch, then the indices of the tokens that need logits.
        shape = (len(DeviceBatch._fields) + 1, TOKEN_COUNT_BUCKETS[-1])
        self._host_inputs = torch.zeros(shape, dtype=torch.int32, pin_memory=device.type == "cuda")
        self._device_inputs = torch.zeros(shape, dtype=torch.int32, device=device)
        self._stage_inputs(ForwardBatch.from_segments([]))
        self._steps: dict[int, Callable[[], StepOutput]] = {
            bucket: partial(self._execute_bucket, bucket) for bucket in reversed(TOKEN_COUNT_BUCKETS)
        }
        if device.type == "cuda":
            self._steps = capture_cuda_graphs(self._steps)

    def execute_model(self, batch: ForwardBatch) -> list[TokenLogprobs]:
        batch.validate_bounds(self.max_model_len)
        output_count = len(batch.logits_indices)
        if len(batch) > self.max_batch_token_count or output_count > self.max_output_count:
            raise IndexError(f"a batch of {len(batch)} tokens and {output_count} outputs fits no CUDA graph")
        self._stage_inputs(batch)
        logits, summary = self._steps[_select_bucket(len(batch))]()
        # The subtraction also copies the rows out of the memory that the next replay overwrites.
        return build_token_logprobs(logits[:output_count] - summary[2, :output_count, None], summary[:2])

    def _stage_inputs(self, batch: ForwardBatch) -> None:
        inputs = self._host_inputs.numpy()
        inputs[:] = 0
        inputs[DeviceBatch._fields.index("slot_mapping")] = -1
        for row, name in zip(inputs, (*DeviceBatch._fields, "logits_indices"), strict=True):
            values = getattr(batch, name)
            row[: len(values)] = values

    def _execute_bucket(self, token_count: int) -> tuple[Tensor, Tensor]:
        self._device_inputs.copy_(self._host_inputs, non_blocking=True)
        *batch, logits_indices = self._device_inputs[:, :token_count]
        hidden_states = self._model.forward(DeviceBatch(*batch))
        return self._model.compute_logits(hidden_states[logits_indices[:MAX_GRAPH_OUTPUT_COUNT]])
