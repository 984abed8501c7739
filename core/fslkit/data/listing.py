"""Lists image files, following symlinks and skipping hidden and system files."""

import mimetypes
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fslkit.base.errors import FslError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_IGNORED_NAMES = frozenset({"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"})
_DIRECTORY_MARKER = "\0"
"""Appended to directory names. No file name contains it, and it does not change the sort order."""


def _list_entry_names(directory: Path) -> list[str]:
    """The entry names without hidden and system files, in an order that is the same on every file system."""
    with os.scandir(directory) as entries:
        names = [
            entry.name + _DIRECTORY_MARKER * entry.is_dir()
            for entry in entries
            if not entry.name.startswith(".") and entry.name not in _IGNORED_NAMES
        ]
    names.sort(key=partial(unicodedata.normalize, "NFC"))
    return names


def list_subdirectories(directory: Path) -> list[Path]:
    return [
        directory / name.removesuffix(_DIRECTORY_MARKER)
        for name in _list_entry_names(directory)
        if name.endswith(_DIRECTORY_MARKER)
    ]


def check_link(path: Path, root: Path) -> None:
    """Raise if `path` is a link that would lose a directory's images, or add those outside `root`."""
    if not path.is_symlink():
        return
    if not path.exists():
        if path.suffix.lower() not in mimetypes.types_map:  # otherwise its target was a file, such as README.txt
            raise FslError(f"{path} is a link to {path.readlink()}, which does not exist. Restore that, or remove it.")
    elif path.resolve() in root.resolve().parents:
        raise FslError(f"{path} is a link to {path.resolve()}, a directory above {root}. Remove the link.")


def walk_images(
    directory: Path, *, nested: bool = True, skipped: Counter[str] | None = None, check_links: bool = True
) -> Iterator[Path]:
    """Yield image files, following symlinks and visiting each directory once.

    `skipped` counts the other files by their suffix.
    """
    visited: set[tuple[int, int] | Path] = set()

    def walk_directory(current: Path) -> Iterator[Path]:
        status = current.stat()
        # Some network drives on Windows report st_ino 0 for every directory.
        identity = (status.st_dev, status.st_ino) if status.st_ino else current.resolve()
        if identity in visited:
            return
        visited.add(identity)
        for name in _list_entry_names(current):
            path = current / name.removesuffix(_DIRECTORY_MARKER)
            if not name.endswith(_DIRECTORY_MARKER) and path.suffix.lower() in IMAGE_SUFFIXES:
                yield path
                continue
            if check_links:
                check_link(path, directory)
            if name.endswith(_DIRECTORY_MARKER):
                yield from walk_directory(path) if nested else ()
            elif skipped is not None:
                skipped[path.suffix.lower()] += 1

    return walk_directory(directory)


def find_images(directory: Path, *, nested: bool = True) -> list[Path]:
    """The image files in `directory` and, if `nested`, below it."""
    return list(walk_images(directory, nested=nested, check_links=False))
