"""Orthogonal rotations that distribute a vector's outliers over all its channels, so that int8 is precise enough."""

import math

import torch
from torch import Tensor


def create_rotation_matrix(size: int) -> Tensor:
    """Return an orthogonal matrix whose entries have similar magnitudes.

    It is the Kronecker product of a Hadamard matrix and, for the odd factor of `size`, a Hartley matrix.
    """
    odd_factor = size // (size & -size)
    angles = torch.outer(torch.arange(odd_factor), torch.arange(odd_factor)) * (2 * math.pi / odd_factor)
    matrix = angles.cos() + angles.sin()
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    signs = torch.randint(0, 2, (size, 1), generator=torch.Generator().manual_seed(size)) * 2 - 1
    return signs * matrix / math.sqrt(size)


class Rotation:
    """Rotates the last axis within blocks of `block_size` channels, and then across `block_count` such blocks."""

    def __init__(self, block_size: int, block_count: int = 1) -> None:
        self._intra_block_matrix = create_rotation_matrix(block_size)
        self._inter_block_matrix = create_rotation_matrix(block_count) if block_count > 1 else None

    @classmethod
    def create_for_size(cls, size: int) -> "Rotation":
        """Return a rotation that mixes all `size` channels."""
        block_size = math.gcd(size, 64)
        return cls(block_size, size // block_size)

    def __call__(self, vectors: Tensor) -> Tensor:
        block_size = len(self._intra_block_matrix)
        rotated = vectors.reshape(-1, block_size).mm(self._intra_block_matrix)
        if self._inter_block_matrix is not None:
            rotated = self._inter_block_matrix @ rotated.view(-1, len(self._inter_block_matrix), block_size)
        return rotated.view(vectors.shape)
