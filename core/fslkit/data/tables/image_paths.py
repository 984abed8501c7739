"""Resolves the paths in a label file, which may have been written on another machine."""

import os
import unicodedata
from pathlib import Path, PurePosixPath, PureWindowsPath

from fslkit.data.images.files import PAGE_SEPARATOR, find_page
from fslkit.data.listing import IMAGE_SUFFIXES


def is_image_name(name: str) -> bool:
    """True for the name of an image file, or of one of its pages as `fsl predict` writes it."""
    return PurePosixPath(name.partition(PAGE_SEPARATOR)[0]).suffix.lower() in IMAGE_SUFFIXES


def is_image_file(path: Path) -> bool:
    """True if the file or page exists."""
    return os.path.isfile(path) or find_page(path) is not None  # noqa: PTH113 (Path.is_file raises for a long name)


def find_foreign_root(names: list[str], directory: Path) -> PureWindowsPath | None:
    """For paths with a drive letter, written on another machine, return the ancestor that maps to `directory`."""
    paths = [each for each in map(PureWindowsPath, names) if each.drive]
    sample = paths[:: 1 + len(paths) // 50]

    def count_existing_files(start: PureWindowsPath) -> int:
        return sum(find_file(str(each), directory, start) is not None for each in sample)

    return max(reversed(paths[0].parents), key=count_existing_files, default=None) if paths else None


def find_file(name: str, directory: Path, foreign_root: PureWindowsPath | None) -> Path | None:
    windows = PureWindowsPath(name)
    if foreign_root is not None and windows.is_relative_to(foreign_root):
        windows = windows.relative_to(foreign_root)
    for spelling in (name, windows.as_posix()):
        for form in (spelling, unicodedata.normalize("NFC", spelling), unicodedata.normalize("NFD", spelling)):
            path = directory / (Path(form).expanduser() if form.startswith("~/") else form)
            if is_image_file(path):
                return path
    return None
