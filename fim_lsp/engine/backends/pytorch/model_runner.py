"""Model runners for TorchModel: eager, or padded to fixed shapes that replay as CUDA graphs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fim_lsp.engine.backends.forward_batch import MAX_BRANCH_COUNT, ForwardBatch
from fim_lsp.engine.backends.interface import (
    KV_BLOCK_SIZE,
    MAX_DRAFT_TOKEN_COUNT,
    HostKVBlock,
    Logprobs,
    TokenLogprobs,
)
from fim_lsp.engine.backends.pytorch.model import TorchModel, TreeMask

TOKEN_COUNT_BUCKETS = (1, 2, 4, 8, 16, 64, 256, 512)
# Few, because each graph takes time to capture. A larger batch with branches runs eagerly.
TREE_TOKEN_COUNT_BUCKETS = (16, 64)
MAX_GRAPH_OUTPUT_COUNT = 16
MIN_KV_LENGTH_BUCKET = 1024

# The log-probabilities, and the result of `compute_argmax` for them.
StepOutput = tuple[Tensor, Tensor]
Bucket = TypeVar("Bucket")


class TensorCacheRunner:
    """The base of model runners whose KV cache is one tensor, with slots on its second-to-last axis."""

    max_draft_token_count = MAX_DRAFT_TOKEN_COUNT

    def __init__(self, kv_cache: Tensor, max_model_len: int) -> None:
        self._kv_cache = kv_cache
        self.max_model_len = max_model_len

    def interrupt(self) -> None:
        """Do nothing, because a launched kernel cannot be cancelled."""

    def save_kv_block(self, block_index: int) -> HostKVBlock:
        # As bytes, since NumPy has no bfloat16.
        return [self._get_kv_block(block_index).to("cpu", copy=True).view(torch.uint8).numpy()]

    def restore_kv_block(self, block_index: int, host_block: HostKVBlock) -> None:
        self._get_kv_block(block_index).copy_(torch.from_numpy(host_block[0]).view(self._kv_cache.dtype))

    def _get_kv_block(self, block_index: int) -> Tensor:
        # Scratch slots may follow the first `max_model_len`.
        end_slot = min((block_index + 1) * KV_BLOCK_SIZE, self.max_model_len)
        return self._kv_cache[..., block_index * KV_BLOCK_SIZE : end_slot, :]


class TorchModelRunner(TensorCacheRunner):
    max_output_count = MAX_GRAPH_OUTPUT_COUNT
    max_branch_count = MAX_BRANCH_COUNT

    def __init__(self, model: TorchModel) -> None:
        super().__init__(model.sequence_kv_cache, model.max_model_len)
        self.model = model
        # A chunk cannot be interrupted, so its size bounds how long a newer request waits.
        self.prefill_chunk_size = 32 if model.device == "cpu" else TOKEN_COUNT_BUCKETS[-1] - MAX_GRAPH_OUTPUT_COUNT
        self.max_batch_token_count = self.prefill_chunk_size + MAX_GRAPH_OUTPUT_COUNT

    def execute_model(self, batch: ForwardBatch) -> list[TokenLogprobs]:
        batch.validate_bounds(self.max_model_len)
        inputs = torch.from_numpy(_stack_token_arrays(batch)).to(self.model.device)
        hidden_states = self._run_forward(inputs, self._get_kv_length(batch), has_tree_mask=not batch.is_contiguous)
        if not len(batch.logits_indices):
            return []
        return build_token_logprobs(*self._compute_outputs(hidden_states[batch.logits_indices.tolist()]))

    def _get_kv_length(self, batch: ForwardBatch) -> int:
        """Return the number of sequence slots that `batch` attends to."""
        is_in_sequence = batch.slot_mapping < self.max_model_len
        return int(np.where(is_in_sequence, batch.slot_mapping + 1, batch.prefix_lengths).max())

    def _run_forward(self, inputs: Tensor, kv_length: int, *, has_tree_mask: bool) -> Tensor:
        """`inputs` has the rows of `_stack_token_arrays`."""
        token_ids, positions, *mask_rows = inputs
        return self.model.forward(token_ids, positions, kv_length, TreeMask(*mask_rows) if has_tree_mask else None)

    def _compute_outputs(self, hidden_states: Tensor) -> StepOutput:
        logprobs = self.model.compute_logprobs(hidden_states)
        return logprobs, compute_argmax(logprobs)


class _GraphBucket(NamedTuple):
    token_count: int
    kv_length: int
    has_tree_mask: bool


class CudaGraphRunner(TorchModelRunner):
    """Pads each step to a bucket's shape. On CUDA, each bucket is one graph, launched in one call."""

    def __init__(self, model: TorchModel) -> None:
        super().__init__(model)
        is_cuda = model.device == "cuda"
        # Masked slots are still multiplied, so they must not hold NaN.
        model.kv_cache.zero_()
        # The rows of `_stack_token_arrays`, then the indices of the tokens that need logits.
        capture_inputs = _stack_token_arrays(ForwardBatch.from_sequence([0] * TOKEN_COUNT_BUCKETS[-1], 0, 0))
        self._device_inputs = torch.tensor([*capture_inputs.tolist(), [0] * TOKEN_COUNT_BUCKETS[-1]]).to(model.device)
        self._host_inputs = torch.zeros_like(self._device_inputs, device="cpu", pin_memory=is_cuda)
        buckets = [
            _GraphBucket(token_count, kv_length, has_tree_mask)
            for has_tree_mask, token_counts in [(False, TOKEN_COUNT_BUCKETS), (True, TREE_TOKEN_COUNT_BUCKETS)]
            for token_count in token_counts
            for kv_length in _list_kv_length_buckets(self.max_model_len)
            if token_count <= kv_length
        ]
        self._steps: dict[_GraphBucket, Callable[[], StepOutput]] = {
            bucket: partial(self._execute_bucket, bucket) for bucket in sorted(buckets, reverse=True)
        }
        if is_cuda:
            self._steps = capture_cuda_graphs(self._steps)

    def execute_model(self, batch: ForwardBatch) -> list[TokenLogprobs]:
        batch.validate_bounds(self.max_model_len)
        output_count = len(batch.logits_indices)
        bucket = self._select_bucket(batch)
        if bucket is None or output_count > MAX_GRAPH_OUTPUT_COUNT:
            return super().execute_model(batch)
        self._stage_inputs(batch, bucket)
        logprobs, argmax = self._steps[bucket]()
        # Cloned, because every replay of a graph writes to the same memory.
        return build_token_logprobs(logprobs[:output_count].clone(), argmax)

    def _select_bucket(self, batch: ForwardBatch) -> _GraphBucket | None:
        has_tree_mask = not batch.is_contiguous
        token_count = len(batch)
        kv_length = self._get_kv_length(batch)
        for bucket in reversed(self._steps):
            if bucket.has_tree_mask == has_tree_mask and bucket.token_count >= token_count:
                padding_slot_count = 0 if has_tree_mask else bucket.token_count - token_count
                if kv_length + padding_slot_count <= bucket.kv_length:
                    return bucket
        return None

    def _stage_inputs(self, batch: ForwardBatch, bucket: _GraphBucket) -> None:
        host_inputs = self._host_inputs.numpy()
        token_count = len(batch)
        host_inputs[:-1, :token_count] = _stack_token_arrays(batch)
        if bucket.has_tree_mask:
            # No slot is known to be free, so padding repeats the last token and rewrites its KV entry.
            host_inputs[:-1, token_count : bucket.token_count] = host_inputs[:-1, token_count - 1, None]
        else:
            # Padding is written to the slots after the real tokens, which no real token attends to.
            host_inputs[1, : bucket.token_count] = batch.positions[0] + np.arange(bucket.token_count)
        host_inputs[-1] = 0
        host_inputs[-1, : len(batch.logits_indices)] = batch.logits_indices
        self._device_inputs.copy_(self._host_inputs, non_blocking=True)

    def _execute_bucket(self, bucket: _GraphBucket) -> StepOutput:
        inputs = self._device_inputs[:, : bucket.token_count]
        hidden_states = self._run_forward(inputs[:-1], bucket.kv_length, has_tree_mask=bucket.has_tree_mask)
        return self._compute_outputs(hidden_states[inputs[-1, :MAX_GRAPH_OUTPUT_COUNT]])


def _stack_token_arrays(batch: ForwardBatch) -> NDArray[np.int64]:
    """Return the token ids, the positions and the fields of a TreeMask as rows, so that one transfer copies all."""
    rows = [batch.token_ids, batch.positions, batch.slot_mapping, batch.prefix_lengths, batch.branch_starts]
    return np.array(rows, np.int64)


def _list_kv_length_buckets(max_model_len: int) -> list[int]:
    """Return the doublings of MIN_KV_LENGTH_BUCKET below `max_model_len`, then `max_model_len` itself."""
    buckets = []
    kv_length = MIN_KV_LENGTH_BUCKET
    while kv_length < max_model_len:
        buckets.append(kv_length)
        kv_length *= 2
    return [*buckets, max_model_len]


def compute_argmax(logprobs: Tensor) -> Tensor:
    """Return the argmax token ids stacked on their probabilities, so that one transfer copies both to the host."""
    maximum = logprobs.max(1)
    return torch.stack([maximum.indices.float(), maximum.values.exp()])


def build_token_logprobs(logprobs: Tensor, argmax: Tensor) -> list[TokenLogprobs]:
    """Copy `argmax`, from `compute_argmax`, to the host. This is a step's only synchronization with the device."""
    token_ids, probabilities = argmax.tolist()
    return [
        TokenLogprobs(int(token_ids[index]), probabilities[index], partial(_copy_to_host, row))
        for index, row in enumerate(logprobs)
    ]


def _copy_to_host(logprobs: Tensor) -> Logprobs:
    return logprobs.cpu().numpy()


def capture_cuda_graphs(steps: dict[Bucket, Callable[[], StepOutput]]) -> dict[Bucket, Callable[[], StepOutput]]:
    """Return a replay function for each of `steps`. List the largest first, so that the others reuse its memory."""
    pool = torch.cuda.graph_pool_handle()
    # One stream for all graphs, since cuBLAS allocates a workspace per stream.
    stream = torch.cuda.Stream()
    return {bucket: _capture_cuda_graph(step, pool, stream) for bucket, step in steps.items()}


def _capture_cuda_graph(
    step: Callable[[], StepOutput], pool: "torch.cuda._POOL_HANDLE", stream: torch.cuda.Stream
) -> Callable[[], StepOutput]:
    # Warm up first: libraries allocate on their first call, which is not allowed during capture.
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool, stream=stream):
        output = step()

    def replay_graph() -> StepOutput:
        graph.replay()
        return output

    return replay_graph


def create_torch_runner(model: TorchModel) -> TorchModelRunner:
    return CudaGraphRunner(model) if model.device == "cuda" else TorchModelRunner(model)
