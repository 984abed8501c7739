"""Measures and clears the cache."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import filelock

from fslkit.base.errors import FslError, did_you_mean, translate_system_errors
from fslkit.storage.cache.entries import get_cache_root, walk_files
from fslkit.storage.cache.released_entries import is_released_entry, list_released_files
from fslkit.storage.files import get_sidecar_path, remove_path
from fslkit.storage.ownership import list_cache_entries

KINDS = ("archives", "digests", "downloads", "features", "pixels", "runs", "signatures")
_USER_PREFIX = "cache-user-"


class CacheUsage(NamedTuple):
    kind: str
    folder: Path
    entries: int
    size: int
    """In bytes."""


def _list_entries(kind: str) -> list[Path]:
    """FSL_CACHE_DIR may also hold the user's files, under any name, so only entries with a proof count."""
    return list_cache_entries(get_cache_root() / kind, partial(is_released_entry, kind))


def _list_entry_files(entry: Path) -> list[Path]:
    """The entry and its auxiliary files, in an order of deletion that removes its proof last."""
    if not (claim := get_sidecar_path(entry, "claim")).exists():
        return list_released_files(entry.parent.name, entry)
    seal = entry.with_suffix(".seal")
    temporary_files = [get_sidecar_path(entry, "partial"), get_sidecar_path(seal, "partial"), Path(f"{entry}-journal")]
    return [*temporary_files, entry, seal, entry.with_suffix(".lock"), claim]


def _measure_usage(kind: str, entries: list[Path]) -> CacheUsage:
    files = (path for entry in entries for path in _list_entry_files(entry))
    size = sum(status.st_size for path in files for _, status in walk_files(path))
    return CacheUsage(kind, get_cache_root() / kind, sum(map(os.path.lexists, entries)), size)


def cache_usage() -> list[CacheUsage]:
    with translate_system_errors():
        return [_measure_usage(kind, _list_entries(kind)) for kind in KINDS]


def clear_cache(*kinds: str) -> list[CacheUsage]:
    """Remove these kinds of entry, or all, and return their usage. Raises while a command uses the cache."""
    for kind in set(kinds) - set(KINDS):
        raise FslError(f"The cache holds no '{kind}'. {did_you_mean(kind, KINDS)}")
    with translate_system_errors(), _lock_user_registry() as root:
        for path in list(root.glob(get_sidecar_path(root / f"{_USER_PREFIX}*", "lock").name)):
            try:
                with filelock.FileLock(path, blocking=False):
                    pass
            except filelock.Timeout as error:
                raise FslError("Another fslkit command is using the cache. Clear it when that has ended.") from error
            remove_path(path)
        usage = []
        for kind in dict.fromkeys(kinds or KINDS):
            usage.append(_measure_usage(kind, entries := _list_entries(kind)))
            for entry in entries:
                for path in _list_entry_files(entry):
                    remove_path(path)
        return usage


@contextmanager
def _lock_user_registry() -> Iterator[Path]:
    """Held while a command creates its lock file, and throughout `clear_cache`. Yields the cache root."""
    (root := get_cache_root()).mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(get_sidecar_path(root / "cache", "lock")):
        yield root


@contextmanager
def register_cache_user() -> Iterator[None]:
    """Make `clear_cache` refuse for the duration of the context. No-op if the cache cannot be written."""
    with ExitStack() as stack:
        with suppress(OSError), _lock_user_registry() as root:
            path = get_sidecar_path(root / f"{_USER_PREFIX}{uuid.uuid4().hex}", "lock")
            lock = filelock.FileLock(path)
            lock.acquire()
            stack.callback(path.unlink, missing_ok=True)
            stack.callback(lock.release)
        yield
