"""The CRC-32 that detects corruption in stored tensors and cache entries."""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

_BLOCK_SIZE = 1 << 20


def compute_checksum(blocks: Iterable[bytes | memoryview], initial: int = 0) -> int:
    """The CRC-32 of the concatenated `blocks`. `initial` is the checksum of the preceding bytes, or any seed."""
    checksum = initial % (1 << 32)
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
    return checksum


def read_blocks(path: Path, byte_count: int) -> Iterator[bytes]:
    """Yield the first `byte_count` bytes of the file, in blocks of bounded size."""
    with path.open("rb") as file:
        while byte_count > 0 and (block := file.read(min(byte_count, _BLOCK_SIZE))):
            byte_count -= len(block)
            yield block
