"""The base class of run, study and model directories: versioned JSON files, and a lock for a single writer."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import attrs
import filelock

from fslkit.base.errors import CorruptFileError, FslError
from fslkit.storage.files import is_sidecar, write_text

_LOCK_FILE_NAME = ".lock"


def _expand_path(path: str | PathLike[str]) -> Path:
    return Path(path).expanduser()


def _is_lock_file(path: Path) -> bool:
    """fslkit's lock file is empty. A `.lock` with content is the user's, and locking would truncate it."""
    try:
        return path.name == _LOCK_FILE_NAME and path.lstat().st_size == 0
    except FileNotFoundError:  # on Windows, the lock's holder deletes it on release
        return True


@attrs.frozen
class VersionedDirectory:
    FORMAT: ClassVar[int]

    folder: Path = attrs.field(converter=_expand_path)

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            content: dict[str, Any] = json.loads(path.read_bytes())
            is_newer = content["format"] > self.FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptFileError(
                f"{path} is damaged ({error}). Restore it, or run again in a new directory."
            ) from error
        if is_newer:
            raise FslError(
                f"{path} has format {content['format']}, and this fslkit reads {self.FORMAT}. Upgrade fslkit."
            )
        return content

    def write_json(self, name: str, content: Mapping[str, object]) -> None:
        write_text(self.folder / name, json.dumps({"format": self.FORMAT, **content}, indent=2) + "\n")

    def list_entries(self) -> list[Path]:
        """The directory's entries, except fslkit's own lock, temporary and proof files."""
        if not self.folder.is_dir():
            return [self.folder] if self.folder.exists() else []
        return [each for each in self.folder.iterdir() if not is_sidecar(each) and not _is_lock_file(each)]

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / _LOCK_FILE_NAME)
        try:
            lock.acquire(blocking=wait)
        except filelock.Timeout as error:
            raise FslError(f"Another process is running in {self.folder}. Wait, or change --out.") from error
        try:
            yield
        finally:
            lock.release()
