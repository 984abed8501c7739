"""Recognises the cache entries of fslkit 0.2.0, which have no claim file, by their content."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fslkit.storage.cache.entries import is_sealed
from fslkit.storage.checksums import compute_checksum, read_blocks

_ENTRY_NAME = re.compile(r"[0-9a-f]{32}")
_RUN_FILE_NAME = re.compile(
    r"\.lock|recipe\.toml|(run|results)\.json|(weights|scores)\.safetensors|\w+\.(jsonl|checkpoint)"
)
_FEATURES_SCHEMA = "CREATE TABLE features (image INTEGER PRIMARY KEY, value BLOB, crc INTEGER)"


def is_released_entry(kind: str, path: Path) -> bool:
    """Whether the content of `path` proves that fslkit 0.2.0 wrote it as an entry of this `kind`."""
    if kind not in _CHECKS or path.is_symlink() or not (kind == "downloads" or _ENTRY_NAME.fullmatch(path.name)):
        return False
    try:
        return _CHECKS[kind](path)
    except (OSError, ValueError, TypeError, KeyError, sqlite3.Error):
        return False


def list_released_files(kind: str, path: Path) -> list[Path]:
    """An entry that passed `is_released_entry`, with the seal and lock file that 0.2.0 wrote for this `kind`."""
    lock = Path(f"{path}.lock")
    has_lock = kind != "downloads" and lock.is_file() and lock.stat().st_size == 0
    has_seal = kind not in ("features", "runs")
    return [path, *([Path(f"{path}.seal")] if has_seal else []), *([lock] if has_lock else [])]


def _is_array(path: Path) -> bool:
    row_count, checksum = json.loads(Path(f"{path}.seal").read_bytes())
    size = path.stat().st_size
    return bool(row_count > 0 and size % row_count == 0 and compute_checksum(read_blocks(path, size)) == checksum)


def _is_feature_database(path: Path) -> bool:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1&mode=ro", uri=True)) as database:
        return database.execute("SELECT sql FROM sqlite_master").fetchall() == [(_FEATURES_SCHEMA,)]


def _is_unpacked_archive(path: Path) -> bool:
    return is_sealed(path, Path(f"{path}.seal"))


def _is_download(path: Path) -> bool:
    """The seal covers the published checksum, which is recomputed from the file."""
    seal = Path(f"{path}.seal")
    if not (path.is_file() and seal.is_file() and seal.stat().st_size == 32):
        return False
    for algorithm in ("md5", "sha256"):
        with path.open("rb") as file:
            if is_sealed(path, seal, f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"):
                return True
    return False


def _is_cached_run(path: Path) -> bool:
    """Only a run in the cache has a lock file beside it. One that the user put here with --out has none."""
    metadata = json.loads((path / "run.json").read_bytes())
    return (
        Path(f"{path}.lock").stat().st_size == 0
        and "fslkit" in metadata["versions"]
        and all(_RUN_FILE_NAME.fullmatch(file.name) for file in path.iterdir())
    )


_CHECKS: dict[str, Callable[[Path], bool]] = {
    "archives": _is_unpacked_archive,
    "digests": _is_array,
    "downloads": _is_download,
    "features": _is_feature_database,
    "pixels": _is_array,
    "runs": _is_cached_run,
}
