"""64-bit digests of content, which key the caches and reveal leaks between splits."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fslkit.base.errors import FslError
from fslkit.base.events import track_progress
from fslkit.storage.cache.arrays import load_cached_array

Digests = NDArray[np.int64]

_MAX_TIMESTAMP_RESOLUTION_NS = 2_000_000_000
"""A file modified within this interval can change again without a change of its timestamps."""


def _truncate_digest(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little", signed=True)


def compute_row_digests(array: NDArray[Any]) -> Digests:
    return np.array(
        [_truncate_digest(hashlib.sha256(row).digest()) for row in np.ascontiguousarray(array)], dtype=np.int64
    )


def compute_file_digest(path: Path) -> int:
    with path.open("rb") as file:
        state = hashlib.sha256()
        while block := file.read(1 << 20):
            state.update(block)
    return _truncate_digest(state.digest())


def compute_file_digests(paths: Sequence[Path]) -> Digests:
    """Files are read again only if the size, a timestamp or the inode of one has changed."""

    def compute_from(start: int) -> Iterator[int]:
        return map(compute_file_digest, track_progress(paths[start:], "Reading files", len(paths) - start))

    try:
        file_stats = [
            (str(path), (status := path.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
            for path in paths
        ]
    except OSError as error:
        raise FslError(f"cannot read {error.filename}: {error.strerror}. Restore the file.") from error
    now = time.time_ns()  # both times are checked, since `st_ctime_ns` is the creation time on Windows
    if any(
        abs(now - timestamp) < _MAX_TIMESTAMP_RESOLUTION_NS
        for _, _, *timestamps, _ in file_stats
        for timestamp in timestamps
    ):
        return np.fromiter(compute_from(0), np.int64)
    return np.array(load_cached_array("digests", file_stats, (len(paths),), np.int64, compute_from))
