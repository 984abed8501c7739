"""Reads a user's directory tree of labelled images: its classes, and its splits if it has any."""

import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from fslkit.base.errors import FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.data.archives import list_undecoded_names
from fslkit.data.class_directories import check_classes_have_images, name_classes, resolve_dataset_root
from fslkit.data.listing import check_link, find_images, list_subdirectories, walk_images
from fslkit.data.masks import are_masks, find_masks, has_mask_name
from fslkit.data.names import check_distinct_names
from fslkit.data.split_directories import find_split_directories, has_images, is_unlabelled_wrapper, skip_wrapper

ClassFiles = dict[str, list[Path]]


class Layout(NamedTuple):
    classes: ClassFiles
    """The image files of each class, from all splits."""
    splits: dict[str, ClassFiles]
    """The same for each split, by its name. Empty if the tree has no split directories."""


def read_layout(root: Path, skipped: Counter[str] | None = None) -> Layout:
    """Read `root/class/...` or `root/split/class/...`, from a directory or an archive. Masks are left out.

    `skipped` counts the files that are not images, by suffix.
    """
    directory = resolve_dataset_root(root)
    _check_child_links(directory)
    if has_subdirectories := bool(list_subdirectories(inner := skip_wrapper(directory))):
        _check_child_links(directory := inner)
    if has_subdirectories and (split_names := find_split_directories(directory)):
        splits = _read_splits(directory, split_names, skipped)
        classes: ClassFiles = {}
        for split in splits.values():
            _merge_classes(classes, split)
    else:
        splits, classes = {}, _read_class_directories(directory, skipped)
    _check_name_encoding(root, classes)
    check_classes_have_images(directory, classes)
    check_distinct_names(classes, str(root))
    _check_disjoint_directories(classes)
    nonempty = {name: {key: paths for key, paths in split.items() if paths} for name, split in splits.items()}
    return Layout(classes, nonempty)


def find_photos(directory: Path) -> list[Path]:
    """Return the image files at any depth in `directory`, without masks. Raise for a link that misleads the search."""
    images = list(walk_images(directory))
    masks = find_masks(directory, images)
    _report_masks(masks)
    return [path for path in images if path not in masks]


def _merge_classes(target: ClassFiles, source: ClassFiles) -> None:
    for name, paths in source.items():
        target.setdefault(name, []).extend(paths)


def _read_splits(root: Path, split_names: dict[Path, str], skipped: Counter[str] | None) -> dict[str, ClassFiles]:
    splits: dict[str, ClassFiles] = {}
    unlabelled = find_images(root, nested=False)
    for outer, name in split_names.items():
        _check_child_links(directory := skip_wrapper(outer))
        is_unlabelled = name == "unlabelled" or (name != "train" and is_unlabelled_wrapper(directory))
        if not is_unlabelled and any(map(has_images, list_subdirectories(directory))):
            _merge_classes(splits.setdefault(name, {}), _read_class_directories(directory, skipped))
        else:
            unlabelled.append(outer)
    if unlabelled:
        emit_notice(f"Skipping images that are in no class directory: {format_list(unlabelled, 3)}.")
    _report_masks([path for each in list_subdirectories(root) if each not in split_names for path in find_images(each)])
    return splits


def _read_class_directories(parent: Path, skipped: Counter[str] | None) -> ClassFiles:
    images = {directory: list(walk_images(directory, skipped=skipped)) for directory in list_subdirectories(parent)}
    masks: set[Path] = set()
    if candidates := list(filter(has_mask_name, images)):
        photos = [path for directory, paths in images.items() if directory not in candidates for path in paths]
        for directory in candidates:
            if photos and are_masks(images[directory], photos):
                masks.update(images.pop(directory))
    for directory, paths in images.items():
        if nested_masks := find_masks(directory, paths):
            images[directory] = [path for path in paths if path not in nested_masks]
            masks |= nested_masks
    _report_masks(masks)
    return name_classes(parent, images)


def _report_masks(masks: Collection[Path]) -> None:
    if masks:
        emit_notice(f"Skipping {len(masks)} segmentation masks, such as {min(masks)}.")


def _check_child_links(directory: Path) -> None:
    for child in directory.iterdir():
        if not child.name.startswith("."):
            check_link(child, child.parent)


def _check_name_encoding(root: Path, classes: ClassFiles) -> None:
    if undecoded := sorted(list_undecoded_names(root) & classes.keys()):
        raise FslError(
            f"{root} stores its directory names in a legacy encoding that it does not declare, not in UTF-8, so they "
            f"would be read as {format_list(undecoded, 3)}. Extract it with that encoding (for Chinese: "
            "unzip -O GBK), and use the directory."
        )
    if invalid := [repr(os.fsencode(name))[1:] for name in classes if name != name.encode(errors="replace").decode()]:
        raise FslError(f"These class directory names are not valid UTF-8: {format_list(invalid)}. Rename them.")


def _check_disjoint_directories(classes: ClassFiles) -> None:
    """Raise if links put one directory of images into two classes."""
    owners: dict[Path, tuple[str, Path]] = {}
    for name, paths in classes.items():
        for directory in dict.fromkeys(path.parent for path in paths):
            owner, first = owners.setdefault(directory.resolve(), (name, directory))
            if owner != name:
                raise FslError(
                    f"A link makes {directory} and {first} one directory, in the classes '{name}' and '{owner}'. "
                    "Remove the link."
                )
