"""Decides whether an output may be replaced or deleted: only if fslkit wrote it and it is unchanged since.

The proof for `NAME` is the hidden sidecar file `.NAME.fslkit-proof`, which holds the SHA-256 of what was written and
no path. It therefore stays valid when the directory is moved or copied.

A cache entry is derived data that is updated in place, and rebuilt if it changes. Its proof is the empty sidecar
file `.NAME.fslkit-claim`, which is created before the entry.
"""

import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from fslkit.base.errors import FslError
from fslkit.storage.files import encode_text, get_sidecar_path, replace_atomically, sync_file, write_text

ContentCheck = Callable[[Path], bool]
"""A caller's own proof, for a file without a sidecar: whether its content is exactly what fslkit wrote."""

_PROOF_FORMAT = 1


class _CheckedDigests(threading.local):
    """The digest that `check_output_file` last saw at each path, or None if the path had no content."""

    def __init__(self) -> None:
        self.by_path: dict[Path, str | None] = {}


_checked_digests = _CheckedDigests()


def is_owned(path: Path, is_unchanged: ContentCheck | None = None) -> bool:
    """Whether `path` is a regular file, not a symlink, that fslkit wrote and that is unchanged since."""
    return path.is_file() and not path.is_symlink() and _has_proof(path, _compute_digest(path), is_unchanged)


def check_output_file(path: Path, option: str, is_unchanged: ContentCheck | None = None) -> None:
    """Raise `FslError` unless `path` is missing, empty or owned. `option` is the flag that the message names.

    Call it before the work that produces the output. The next `replace_output_file(path)` in this thread is then
    also refused if a concurrent command wrote `path` in between.
    """
    target = _resolve_target(path)
    _checked_digests.by_path[target] = _verify_target(path, target, option, is_unchanged)


@contextmanager
def replace_output_file(path: Path, option: str, is_unchanged: ContentCheck | None = None) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, with a proof, when the block succeeds.

    Ownership is checked before the block and again just before the replacement. A concurrent writer is refused.
    If `path` is a symlink, its target is checked and replaced, and the link is kept.
    """
    target = _resolve_target(path)
    expected_digests = {None, _checked_digests.by_path.pop(target)} if target in _checked_digests.by_path else None

    def verify_target() -> str | None:
        current_digest = _verify_target(path, target, option, is_unchanged)
        if expected_digests is not None and current_digest not in expected_digests:
            raise FslError(f"Another command wrote {path} while this one was running. Set {option} to another path.")
        return current_digest

    expected_digests = {None, verify_target()}
    target.parent.mkdir(parents=True, exist_ok=True)
    with lock_output(target, option):
        with replace_atomically(target) as temporary_path:
            yield temporary_path
            sync_file(temporary_path)  # the slow steps precede the last check
            new_digest = _compute_digest(temporary_path)
            old_digest = verify_target()
            with suppress(OSError):  # the target may be missing, or its file system may have no modes
                shutil.copymode(target, temporary_path)
            _write_proof(target, old_digest, new_digest)  # valid if the process is killed on either side of the rename
        _write_proof(target, new_digest)


def write_output_text(path: Path, text: str, option: str, is_unchanged: ContentCheck | None = None) -> None:
    """Write `text` as UTF-8 through `replace_output_file`. A file that already holds `text` needs no proof."""
    content = encode_text(text)

    def is_replaceable(existing: Path) -> bool:
        is_identical = existing.stat().st_size == len(content) and existing.read_bytes() == content
        return is_identical or (is_unchanged is not None and is_unchanged(existing))

    with replace_output_file(path, option, is_replaceable) as temporary_path:
        temporary_path.write_bytes(content)


def remove_output_file(path: Path, is_unchanged: ContentCheck | None = None) -> bool:
    """Delete `path` and its proof if it is owned, and keep it otherwise. Return whether `path` is now absent."""
    if os.path.lexists(path) and not is_owned(path, is_unchanged):
        return False
    path.unlink(missing_ok=True)
    get_sidecar_path(path, "partial").unlink(missing_ok=True)
    get_sidecar_path(path, "proof").unlink(missing_ok=True)
    return True


def claim_cache_entry(path: Path) -> None:
    """Record that `path` is a cache entry. Its name must be the digest of a cache key, which no user's file has."""
    if not (claim := get_sidecar_path(path, "claim")).exists():
        claim.touch()


def list_cache_entries(directory: Path, is_unchanged: ContentCheck) -> list[Path]:
    """The entries in `directory` that are claimed or pass `is_unchanged`. A claimed entry may not exist yet."""
    claims = directory.glob(f".{'[0-9a-f]' * 32}.fslkit-claim")
    claimed = {directory / claim.stem.removeprefix(".") for claim in claims}
    return sorted(claimed | {path for path in directory.glob("*") if path not in claimed and is_unchanged(path)})


@contextmanager
def lock_output(path: Path, option: str) -> Iterator[None]:
    """Refuse other writers of `path` for the duration of the context. The parent directory must exist."""
    lock_path = get_sidecar_path(path, "lock")
    lock = filelock.FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise FslError(f"Another command is writing {path}. Wait for it to end, or change {option}.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file; there, filelock deletes it on release
            lock_path.unlink()
        lock.release()


def _resolve_target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _verify_target(path: Path, target: Path, option: str, is_unchanged: ContentCheck | None) -> str | None:
    """Raise `FslError` unless `target` may be replaced. Return its digest, or None if it has no content."""
    if (path.exists() or os.path.lexists(target)) and not target.is_file():
        raise FslError(f"{path} is not a regular file. Set {option} to a file name.")
    directory = next(parent for parent in target.parents if os.path.lexists(parent))
    if not directory.is_dir():
        raise FslError(f"Cannot write {path}: {directory} is not a directory. Set {option} to another path.")
    for required in (directory, target):
        if required.exists() and not os.access(required, os.W_OK):
            raise FslError(f"Cannot write {path}: {required} is read-only. Set {option} to a writable path.")
    if not target.exists() or target.stat().st_size == 0:
        return None
    if _has_proof(target, current_digest := _compute_digest(target), is_unchanged):
        return current_digest
    cause = "was modified after fslkit wrote it" if _read_proof(target) else "has no record that fslkit wrote it"
    raise FslError(f"{path} {cause}, and would be overwritten. Move or delete it, or set {option} to another path.")


def _has_proof(path: Path, current_digest: str, is_unchanged: ContentCheck | None) -> bool:
    return current_digest in _read_proof(path) or (is_unchanged is not None and is_unchanged(path))


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_proof(path: Path) -> list[str]:
    """The digests that `path` may have. A missing or corrupt proof gives none."""
    try:
        return list(json.loads(get_sidecar_path(path, "proof").read_bytes())["sha256"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


def _write_proof(path: Path, *digests: str | None) -> None:
    proof = {"format": _PROOF_FORMAT, "sha256": [each for each in digests if each is not None]}
    write_text(get_sidecar_path(path, "proof"), json.dumps(proof) + "\n")
