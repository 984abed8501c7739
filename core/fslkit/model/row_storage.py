"""Holds the features of a whole split, in a memory-mapped temporary file if they are too large for memory."""

import math
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fslkit.base.devices import has_free_memory
from fslkit.storage.cache.entries import check_disk_space, get_cache_root

MAX_RESIDENT_BYTES = 1 << 30


class HostTensor:
    """A CPU tensor that is indexed with tensors of `device`, to which it copies the selected rows."""

    def __init__(self, tensor: Tensor, device: torch.device) -> None:
        self.tensor, self.device = tensor, device

    def __getitem__(self, indices: tuple[Tensor, Tensor]) -> Tensor:
        return self.tensor[tuple(each.cpu() for each in indices)].to(self.device)


def collect_rows(batches: Iterable[Tensor], row_count: int, device: torch.device) -> Tensor:
    """Concatenate `[B, D]` batches on `device`, or in a mapped CPU tensor whose pages are read when they are used."""
    rows, start = torch.empty(0), 0
    for batch in batches:
        if not start:
            rows = _allocate((row_count, *batch.shape[1:]), batch.dtype, device)
        rows[start : start + len(batch)] = batch
        start += len(batch)
    return rows


def _allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    byte_count = math.prod(shape) * dtype.itemsize
    if byte_count <= MAX_RESIDENT_BYTES or has_free_memory(device, byte_count):
        return torch.empty(shape, dtype=dtype, device=device)
    directory = get_cache_root() if os.access(get_cache_root(), os.W_OK) else Path(tempfile.gettempdir())
    check_disk_space(directory, byte_count)
    with tempfile.TemporaryFile(dir=directory) as file:  # the mapping outlives the file object
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=byte_count)).view(dtype).view(shape)
