"""Cached arrays that are written row by row, so that a killed process loses at most `SEAL_INTERVAL_SECONDS` of work.

Beside the raw rows is a `.seal` file with the number of complete rows and their CRC-32, which every load verifies.
"""

import json
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fslkit.base.errors import FslError
from fslkit.storage.cache.entries import check_disk_space, lock_cache_entry
from fslkit.storage.checksums import compute_checksum, read_blocks
from fslkit.storage.files import write_text

SEAL_INTERVAL_SECONDS = 5.0


def load_cached_array(
    kind: str, key: object, shape: tuple[int, ...], dtype: DTypeLike, compute_rows: Callable[[int], Iterable[Any]]
) -> NDArray[Any]:
    """Return a read-only, memory-mapped array. `compute_rows(start)` yields the missing rows, from index `start`."""
    if not math.prod(shape):
        return np.empty(shape, dtype)
    row_size = math.prod(shape[1:]) * np.dtype(dtype).itemsize
    with lock_cache_entry(kind, key, shape) as path:
        row_count, checksum = _verify_sealed_rows(path, row_size)
        if row_count < shape[0]:
            if not row_count:
                path.unlink(missing_ok=True)  # not truncated, since another process may have it mapped
            check_disk_space(path.parent, (shape[0] - row_count) * row_size)
            with path.open("ab") as file:
                file.truncate(row_count * row_size)
                seal_time = time.monotonic()
                for row in compute_rows(row_count):
                    values = np.asarray(row, dtype)
                    if values.shape != shape[1:] or row_count == shape[0]:
                        raise FslError(f"Item {row_count} of {shape[0]} has shape {values.shape}, not {shape[1:]}.")
                    file.write(data := values.tobytes())
                    row_count, checksum = row_count + 1, compute_checksum([data], checksum)
                    if row_count == shape[0] or time.monotonic() - seal_time > SEAL_INTERVAL_SECONDS:
                        file.flush()
                        write_text(path.with_suffix(".seal"), json.dumps([row_count, checksum]))
                        seal_time = time.monotonic()
            if row_count < shape[0]:
                raise FslError(
                    f"The data set gave {row_count} of its {shape[0]} items. Its `read` must yield `len(self)` images."
                )
        return np.memmap(path, dtype, "r", shape=shape)


def _verify_sealed_rows(path: Path, row_size: int) -> tuple[int, int]:
    """Return the number of sealed rows and their checksum, or zeros if the entry is missing or corrupt."""
    try:
        row_count, checksum = json.loads(path.with_suffix(".seal").read_bytes())
        byte_count = row_count * row_size
        if 0 <= byte_count <= path.stat().st_size and compute_checksum(read_blocks(path, byte_count)) == checksum:
            return row_count, checksum
    except (FileNotFoundError, ValueError, TypeError):
        pass
    return 0, 0
