"""The interfaces that every backend implements, on any device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fim_lsp.engine.backends.forward_batch import ForwardBatch

# Log-probabilities, with the vocabulary on the last axis.
Logprobs = NDArray[np.float32]
# A copy in host memory of KV_BLOCK_SIZE positions of the KV cache.
HostKVBlock = list[NDArray[Any]]

KV_BLOCK_SIZE = 64
MAX_DRAFT_TOKEN_COUNT = 15


@dataclass(frozen=True)
class TokenLogprobs:
    """The most probable next token, and the full distribution on demand."""

    token_id: int
    probability: float
    # Lazy, because most callers never need the full distribution, which may be in GPU memory.
    fetch_logprobs: Callable[[], Logprobs]

    def __post_init__(self) -> None:
        if not math.isfinite(self.probability):
            raise FloatingPointError("its activations overflow with this model")

    @classmethod
    def from_logprobs(cls, logprobs: Logprobs, token_id: int) -> "TokenLogprobs":
        return cls(token_id, math.exp(logprobs[token_id]), lambda: logprobs)

    @cached_property
    def logprobs(self) -> Logprobs:
        return self.fetch_logprobs()


class StepInterrupted(Exception):
    """A step was aborted. The KV cache is still valid up to the step's start position."""


class ModelRunner(Protocol):
    """Runs forward passes and owns the KV cache."""

    max_model_len: int
    prefill_chunk_size: int
    # The most draft tokens that one step can verify.
    max_draft_token_count: int
    # The limits of one ForwardBatch. With a `max_branch_count` of 0, it may hold only one segment of the sequence.
    max_batch_token_count: int
    max_output_count: int
    max_branch_count: int

    def execute_model(self, batch: ForwardBatch) -> list[TokenLogprobs]:
        """Write the batch's KV entries, and return the next-token distribution at each of its `logits_indices`."""

    def interrupt(self) -> None:
        """Ask the running step, from another thread, to raise StepInterrupted. The step may finish instead."""

    def save_kv_block(self, block_index: int) -> HostKVBlock:
        """Copy one block of the KV cache to host memory."""

    def restore_kv_block(self, block_index: int, host_block: HostKVBlock) -> None: ...


def stack_logprobs(outputs: list[TokenLogprobs]) -> Logprobs:
    return np.stack([output.logprobs for output in outputs])


def compute_kl_divergence(expected: Logprobs, actual: Logprobs) -> float:
    """Return KL(expected || actual) in nats, averaged over the rows."""
    return float((np.exp(expected) * (expected - actual)).sum(1).mean())
