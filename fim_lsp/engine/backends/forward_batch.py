"""The input of one forward pass: tokens of one contiguous sequence, and of branches that fork from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The KV cache has this many scratch regions after its `max_model_len` sequence slots, one for each branch.
MAX_BRANCH_COUNT = 4
BRANCH_SLOT_COUNT = 96
SCRATCH_SLOT_COUNT = MAX_BRANCH_COUNT * BRANCH_SLOT_COUNT

Indices = NDArray[np.int32]


class Branch(NamedTuple):
    """A continuation of the first `prefix_length` tokens of the sequence, with its KV entries from `first_slot` on."""

    prefix_length: int
    first_slot: int


class Segment(NamedTuple):
    """Consecutive tokens, of which the last `output_count` need logits."""

    token_ids: Sequence[int]
    start_position: int
    output_count: int
    # None: the tokens extend the sequence itself, where a token's slot is its position.
    branch: Branch | None = None


@dataclass(frozen=True)
class ForwardBatch:
    """The first five arrays have one entry for each token.

    The tree mask is stored as two ranges: token `t` attends to the slots below `prefix_lengths[t]`, and to those from
    `branch_starts[t]` to `slot_mapping[t]` inclusive. In that order, they hold positions 0 to `positions[t]`.
    All KV entries of a batch are written before any are read.
    """

    token_ids: Indices
    positions: Indices
    slot_mapping: Indices
    prefix_lengths: Indices
    branch_starts: Indices
    # The tokens after which the next token is predicted.
    logits_indices: Indices

    @classmethod
    def from_segments(cls, segments: Sequence[Segment]) -> "ForwardBatch":
        rows: list[tuple[int, int, int, int, int]] = []
        logits_indices: list[int] = []
        for token_ids, start_position, output_count, branch in segments:
            if not 0 <= output_count <= len(token_ids):
                raise IndexError(f"output_count is {output_count}, but the segment has {len(token_ids)} tokens")
            for position, token_id in enumerate(token_ids, start_position):
                prefix_length, first_slot = branch or (position, position)
                rows.append((token_id, position, first_slot + position - prefix_length, prefix_length, first_slot))
            logits_indices += range(len(rows) - output_count, len(rows))
        columns = np.array(rows, np.int32).reshape(-1, 5).T.copy()
        return cls(columns[0], columns[1], columns[2], columns[3], columns[4], np.array(logits_indices, np.int32))

    @classmethod
    def from_sequence(cls, token_ids: Sequence[int], start_position: int, output_count: int) -> "ForwardBatch":
        return cls.from_segments([Segment(token_ids, start_position, output_count)])

    def __len__(self) -> int:
        return len(self.token_ids)

    @property
    def is_contiguous(self) -> bool:
        """Whether the tokens are one segment of the sequence itself."""
        expected_slots = self.positions[:1] + np.arange(len(self))
        return np.array_equal(self.positions, expected_slots) and np.array_equal(self.slot_mapping, expected_slots)

    def validate_bounds(self, max_model_len: int) -> None:
        """Raise IndexError unless every position and slot exists. Compiled kernels check no bounds."""
        slot_count = max_model_len + SCRATCH_SLOT_COUNT
        is_valid = (self.prefix_lengths >= 0) & (self.positions < max_model_len) & (self.slot_mapping < slot_count)
        is_valid &= (self.prefix_lengths <= self.branch_starts) & (self.branch_starts <= self.slot_mapping)
        if not is_valid.all():
            index = is_valid.argmin()
            raise IndexError(
                f"position {self.positions[index]} in slot {self.slot_mapping[index]} is outside a KV cache with "
                f"max_model_len {max_model_len}"
            )
