"""Reads a tree with one directory for each class."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from fslkit.base.errors import FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.data.archives import unpack
from fslkit.data.listing import find_images, list_subdirectories, walk_images


def resolve_dataset_root(root: Path) -> Path:
    """Return `root` or, for an archive, its extracted content without any single top-level directory."""
    directory = unpack(root)
    if (
        directory != root
        and len(children := list_subdirectories(directory)) == 1
        and not find_images(directory, nested=False)
    ):
        return children[0]
    return directory


def read_classes(directory: Path, skipped: Counter[str] | None = None) -> dict[str, list[Path]]:
    """The images at any depth in each subdirectory, by its name. `read_layout` also recognises splits and masks."""
    images = {
        each: list(walk_images(each, skipped=skipped, check_links=False)) for each in list_subdirectories(directory)
    }
    classes = name_classes(directory, images)
    check_classes_have_images(directory, classes)
    return classes


def name_classes(directory: Path, images: Mapping[Path, list[Path]]) -> dict[str, list[Path]]:
    """Key `images`, which holds those of each class directory in `directory`, by class name."""
    classes: dict[str, list[Path]] = {}
    for class_directory, paths in images.items():  # one name can have an NFC and an NFD (macOS) directory
        classes.setdefault(unicodedata.normalize("NFC", class_directory.name), []).extend(paths)
    hidden = [each.name for each in directory.glob(".*") if each.is_dir() and find_images(each, nested=False)]
    if hidden := sorted(set(hidden) - {".ipynb_checkpoints", ".thumbnails"}):
        emit_notice(f"Skipping hidden directories: {format_list(hidden)}. To make one a class, remove its leading dot.")
    if unassigned := find_images(directory, nested=False):
        raise FslError(
            f"{directory} has images outside any class folder: {format_list((each.name for each in unassigned), 3)}. "
            "Move each into the directory of its class."
        )
    return classes


def check_classes_have_images(directory: Path, classes: Mapping[str, list[Path]]) -> None:
    if not any(classes.values()):
        raise FslError(f"{directory} holds no images. It needs one subdirectory of images for each class.")
    if empty := [name for name, paths in classes.items() if not paths]:
        raise FslError(f"{directory} has class directories with no images: {format_list(empty)}. Fill or remove them.")
