"""Downloads into the cache. pooch transfers each file, verifies its checksum, and retries."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from fslkit.base.errors import FslError
from fslkit.base.events import Progress, emit_event
from fslkit.storage.cache.entries import ensure_cache_entry, get_cache_root, get_entry_path, is_sealed, lock_cache_entry
from fslkit.storage.files import remove_path

_RETRY_COUNT = 2


@attrs.frozen
class Download:
    """A file that is fetched once, and used only if its checksum matches."""

    url: str
    name: str
    checksum: str
    """As "md5:..." or "sha256:..."."""

    @property
    def path(self) -> Path:
        """The path of the file, which may exist only after `fetch`."""
        return self._find_existing() or get_entry_path("downloads", self.name, self.checksum) / self.name

    def fetch(self) -> Path:
        """Return the path of the file, after downloading it if the cache has no valid copy."""
        if (existing := self._find_existing()) is not None:  # needs no lock, so a read-only cache serves it too
            return existing
        with lock_cache_entry("downloads", self.name, self.checksum) as entry:
            ensure_cache_entry(entry / self.name, entry.with_suffix(".seal"), lambda: self._download(entry))
        return entry / self.name

    def _find_existing(self) -> Path | None:
        """A copy with the right checksum. `downloads/NAME` may be the user's, so it is read and never written."""
        entry = get_entry_path("downloads", self.name, self.checksum)
        if is_sealed(entry / self.name, entry.with_suffix(".seal")):
            return entry / self.name
        named = get_cache_root() / "downloads" / self.name
        if is_sealed(named, Path(f"{named}.seal"), self.checksum):
            return named
        return named if self._has_checksum(named) else None

    def _has_checksum(self, path: Path) -> bool:
        import pooch

        return path.is_file() and bool(pooch.hashes.hash_matches(path, self.checksum))

    def _download(self, entry: Path) -> None:
        import pooch

        path = entry / self.name
        if self._has_checksum(path):
            return
        remove_path(entry)  # a killed process leaves pooch's temporary file there
        fetcher = pooch.Pooch(
            entry, "", {self.name: self.checksum}, {self.name: self.url}, retry_if_failed=_RETRY_COUNT
        )
        logger = pooch.get_logger()
        logger.addFilter(_is_warning)
        try:
            fetcher.fetch(self.name, downloader=self._download_once)
        except (OSError, ValueError) as error:
            remove_path(entry)
            is_mismatch = not isinstance(error, OSError)  # the exceptions of `requests` are all OSErrors
            cause = (
                f"it has another checksum than {self.checksum}: truncated, or another file" if is_mismatch else error
            )
            raise FslError(
                f"could not download {self.url} in {1 + _RETRY_COUNT} attempts ({cause}). "
                "Try again, or download it yourself and set dataset.root to its path."
            ) from error
        finally:
            logger.removeFilter(_is_warning)
        with suppress(OSError):  # pooch's file has mode 0o600, which other users of the cache cannot read
            path.chmod(entry.stat().st_mode & 0o666)

    def _download_once(self, url: str, output_file: Any, fetcher: Any, check_only: bool = False) -> None:
        """A pooch downloader whose progress starts from 0 at each attempt."""
        import pooch

        pooch.HTTPDownloader(progressbar=_ProgressBar(self.name), chunk_size=1 << 20)(url, output_file, fetcher)


def _is_warning(record: logging.LogRecord) -> bool:
    """pooch prints its INFO records to stderr, whereas fslkit reports through events."""
    return record.levelno >= logging.WARNING


@attrs.define
class _ProgressBar:
    """The progress bar interface that pooch expects."""

    name: str
    total: int = 0
    done: int = 0

    def update(self, size: int) -> None:
        self.done += size
        emit_event(Progress(f"Downloading {self.name}", self.done, self.total))

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass
