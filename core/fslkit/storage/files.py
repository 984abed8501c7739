"""Atomic writes, and the names of sidecar files."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from fslkit.base.digests import compute_digest

_SIDECAR_NAME = re.compile(r"\..+\.fslkit-(claim|lock|partial|proof)", re.DOTALL)
_MAX_SIDECAR_STEM_BYTES = 120


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def get_sidecar_path(path: Path, role: Literal["claim", "lock", "partial", "proof"]) -> Path:
    """The hidden file `.NAME.fslkit-ROLE` beside `path`. A long name is hashed, to fit the file system's limit."""
    stem = path.name if len(os.fsencode(path.name)) <= _MAX_SIDECAR_STEM_BYTES else compute_digest(path.name)
    return path.with_name(f".{stem}.fslkit-{role}")


def is_sidecar(path: Path) -> bool:
    """Whether `path` has a name that `get_sidecar_path` reserves."""
    return _SIDECAR_NAME.fullmatch(path.name) is not None


def sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def encode_text(text: str) -> bytes:
    """UTF-8, with a backslash escape for each lone surrogate, such as an undecodable byte of a file name."""
    return text.encode(errors="backslashreplace")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once the block succeeds. The caller holds the lock.

    Its name is fixed, so the next write of `path` removes what a killed process left. This checks no
    ownership: for a path that the user chooses, call `ownership.replace_output_file`.
    """
    temporary_path = get_sidecar_path(path, "partial")
    remove_path(temporary_path)
    try:
        yield temporary_path
        if temporary_path.is_file():
            sync_file(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):  # a failed write names no file
            error.filename = str(path)
        raise
    finally:
        remove_path(temporary_path)


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_text(text))
