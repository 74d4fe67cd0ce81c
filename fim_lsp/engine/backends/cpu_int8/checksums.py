"""Checksums of converted weights, fast enough to verify every byte at each start."""

import zlib
from pathlib import Path

import numpy as np

BLOCK_WORDS = 512
CHUNK_BYTES = 256 * 1024


def compute_checksums(directory: Path) -> dict[str, int]:
    return {path.name: _compute_checksum(path) for path in directory.glob("*.npy")}


def _compute_checksum(path: Path) -> int:
    """The CRC-32 of the 64-bit sums of 4 KiB blocks. A CRC-32 of the bytes takes ten times as long."""
    checksum = 0
    # Read, not mapped: mapped pages would count as the engine's resident memory.
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            words = np.frombuffer(chunk.ljust(CHUNK_BYTES, b"\0"), np.uint64)
            checksum = zlib.crc32(words.reshape(-1, BLOCK_WORDS).sum(axis=1).tobytes(), checksum)
    return checksum
