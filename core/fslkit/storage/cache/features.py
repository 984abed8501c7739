"""Caches features by the digest of their image, so that only new images are embedded."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fslkit.base.errors import FslError
from fslkit.storage.cache.entries import lock_cache_entry
from fslkit.storage.checksums import compute_checksum

Features = NDArray[np.float32]


class FeatureCache:
    """One SQLite file for each backbone."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    @contextmanager
    def locked(cls, *key: object) -> Iterator["FeatureCache"]:
        with lock_cache_entry("features", *key) as path:
            yield cls(path)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS features (image INTEGER PRIMARY KEY, value BLOB, crc INTEGER)")
            yield database

    def get(self, image_digests: Iterable[int]) -> dict[int, Features]:
        """Return the cached features by digest. A corrupt row is omitted, and a corrupt database is deleted."""
        try:
            with self._connect() as database:
                query = "SELECT image, value, crc FROM features WHERE image = ?"
                rows = (row for digest in image_digests for row in database.execute(query, (digest,)))
                return {
                    digest: np.frombuffer(value, np.float32)
                    for digest, value, checksum in rows
                    if isinstance(value, bytes) and checksum == compute_checksum([value], digest)
                }
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            self.path.unlink(missing_ok=True)
            return {}

    def put(self, features: Mapping[int, Features]) -> None:
        rows = [
            (digest, data := value.tobytes(), compute_checksum([data], digest)) for digest, value in features.items()
        ]
        try:
            with self._connect() as database:
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
        except sqlite3.DatabaseError as error:
            raise FslError(f"Cannot write {self.path}: {error}. Free some space, or delete that file.") from error
