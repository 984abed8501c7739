"""Refuses an allocation that cannot fit, where the kernel would grant it and then kill the process."""

import os
import sys
from pathlib import Path

import torch

_MIN_CHECKED_BYTES = 1 << 30
_CGROUP_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def check_memory(byte_count: int, device: torch.device) -> None:
    """Raise `MemoryError` if `byte_count` exceeds the memory limit. GPUs and Windows raise their own errors."""
    if device.type != "cpu" or sys.platform == "win32" or byte_count < _MIN_CHECKED_BYTES:
        return
    if byte_count > (limit := get_memory_limit()):
        raise MemoryError(f"needs about {byte_count / 1e9:.1f} GB of memory, and the limit is {limit / 1e9:.1f} GB")


def get_memory_limit() -> int:
    """Bytes of physical memory, or the container's limit if that is lower."""
    limits = [path.read_text(encoding="ascii").strip() for path in _CGROUP_LIMIT_FILES if path.is_file()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *map(int, filter(str.isdigit, limits))])
