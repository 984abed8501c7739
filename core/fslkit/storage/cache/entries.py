"""Paths, locks and integrity checks of cache entries.

An entry's seal is a file, written last, that records its complete state.
"""

import errno
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from fslkit.base.digests import compute_digest
from fslkit.base.errors import FslError
from fslkit.base.events import emit_notice
from fslkit.storage.files import remove_path, write_text
from fslkit.storage.ownership import claim_cache_entry

CACHE_FORMAT = 2
"""Part of every cache key. Raise it when the same inputs would give other cached values."""


def get_cache_root() -> Path:
    return Path(os.environ.get("FSL_CACHE_DIR") or platformdirs.user_cache_dir("fslkit")).expanduser()


def get_entry_path(kind: str, *key: object) -> Path:
    return get_cache_root() / kind / compute_digest(CACHE_FORMAT, *key)


@contextmanager
def lock_cache_entry(kind: str, *key: object) -> Iterator[Path]:
    """Lock a cache entry against other processes and yield its path, which may not exist yet.

    If the entry cannot be written, the path is in a temporary directory that is deleted when the process exits.
    """
    path = get_entry_path(kind, *key)
    with ExitStack() as stack:
        try:
            stack.enter_context(_lock_entry(path))
        except OSError:
            path = Path(_get_temporary_cache(get_cache_root()).name, kind, path.name)
            stack.enter_context(_lock_entry(path))
        yield path


@contextmanager
def _lock_entry(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not all(os.access(each, os.W_OK) for each in (path.parent, path) if each.exists()):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    claim_cache_entry(path)
    with FileLock(path.with_suffix(".lock")):
        yield


@functools.cache
def _get_temporary_cache(root: Path) -> tempfile.TemporaryDirectory[str]:
    emit_notice(
        f"Cannot write the cache in {root}, so a temporary one is used. Set FSL_CACHE_DIR to a writable directory."
    )
    return tempfile.TemporaryDirectory(prefix="fslkit-cache-", ignore_cleanup_errors=True)


def check_disk_space(directory: Path, byte_count: int) -> None:
    if byte_count > (free := shutil.disk_usage(directory).free):
        raise FslError(
            f"The cache needs {byte_count / 1e9:.2f} GB in {directory}, and {free / 1e9:.2f} GB are free. "
            "Free some space, as with `fsl cache clear`, or set FSL_CACHE_DIR to a directory on a larger disk."
        )


def walk_files(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative name and `stat` result of the file `path`, or of every file below the directory `path`."""
    if path.is_file():
        yield "", path.stat()
    for directory, _, names in os.walk(path):
        for name in names:
            with suppress(FileNotFoundError):
                file = f"{directory}{os.sep}{name}"
                yield file.removeprefix(str(path)), os.lstat(file)


def is_sealed(path: Path, seal: Path, source: str = "") -> bool:
    """Whether every file at `path` has the size and modification time that `seal` holds, for this `source`."""
    return seal.is_file() and path.exists() and seal.read_bytes() == _compute_stat_digest(path, source).encode()


def ensure_cache_entry(path: Path, seal: Path, create: Callable[[], object], source: str = "") -> None:
    """Call `create` and write `seal`, unless `is_sealed`. The caller holds the lock."""
    if not is_sealed(path, seal, source):
        remove_path(seal)
        create()
        write_text(seal, _compute_stat_digest(path, source))


def _compute_stat_digest(path: Path, source: str) -> str:
    return compute_digest(source, sorted((name, each.st_size, each.st_mtime_ns) for name, each in walk_files(path)))
