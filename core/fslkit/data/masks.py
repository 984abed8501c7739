"""Distinguishes segmentation masks from the photos that they are stored with.

A name only makes a file a candidate, since a class may be called `masks`. Its pixels decide.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fslkit.data.images.files import UnreadableImageError, open_image

_KEYWORDS = r"masks?|ground[ _-]?truths?|gt|annotations?|labels?|seg|segmentations?|trimaps?"
_DIRECTORY_NAME = re.compile(rf"(.*[ _.-])?({_KEYWORDS})([ _.-].*)?|segmentation(class|object)|gtfine", re.IGNORECASE)
_FILE_STEM = re.compile(rf"(.+?)[ _.-]({_KEYWORDS})([ _-]?\d+)?|(?:{_KEYWORDS})[ _-](.+)", re.IGNORECASE)
_SAMPLE_SIZE = 5
_SAMPLE_RESOLUTION = (64, 64)
_MAX_MASK_VALUES = 24


def has_mask_name(directory: Path) -> bool:
    return _DIRECTORY_NAME.fullmatch(directory.name) is not None


def are_masks(candidates: Sequence[Path], photos: Sequence[Path] = ()) -> bool:
    """True if a sample of `candidates` are all masks by their pixels, and no file in a sample of `photos` is.

    `photos` excludes data sets of line drawings, in which every image has few values.
    """
    return (
        bool(candidates)
        and all(map(_has_mask_pixels, _sample_paths(candidates)))
        and not any(map(_has_mask_pixels, _sample_paths(photos)))
    )


def find_masks(directory: Path, images: Sequence[Path]) -> set[Path]:
    """Return the masks among the `images` below `directory`: in a mask directory, or named after a photo."""
    by_parent = defaultdict[Path, list[Path]](list)
    for path in images:
        by_parent[path.parent].append(path)
    masks: set[Path] = set()
    for parent, paths in by_parent.items():
        if any(map(_DIRECTORY_NAME.fullmatch, parent.relative_to(directory).parts)) and are_masks(paths):
            masks.update(paths)
        else:
            masks.update(_find_paired_masks(paths))
    return masks


def _find_paired_masks(paths: Sequence[Path]) -> list[Path]:
    """Find files such as `a_mask.png` or `a.png` beside `a.jpg`."""
    stems = [path.stem for path in paths]
    photo_by_stem: dict[str, Path] = {}
    for stem, path in zip(stems, paths, strict=True):
        if stem not in photo_by_stem or photo_by_stem[stem].suffix.lower() == ".png":
            photo_by_stem[stem] = path
    photo_by_mask = {}
    for stem, path in zip(stems, paths, strict=True):
        match = _FILE_STEM.fullmatch(stem)
        if (photo := photo_by_stem.get((match[1] or match[4]) if match else stem, path)) is not path:
            photo_by_mask[path] = photo
    return list(photo_by_mask) if are_masks(list(photo_by_mask), list(photo_by_mask.values())) else []


def _sample_paths(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: len(paths) // _SAMPLE_SIZE + 1]


def _has_mask_pixels(path: Path) -> bool:
    """True if the image has few distinct values, or two apart from compression noise and smoothed edges."""
    try:
        with open_image(path) as image:
            sample = np.asarray(image.resize(_SAMPLE_RESOLUTION, Image.Resampling.NEAREST))
    except UnreadableImageError:
        return False  # it then counts as a photo, and the decoder reports the error
    pixels = np.atleast_3d(sample).sum(axis=2, dtype=float)
    distance_from_extremes = np.minimum(pixels - pixels.min(), pixels.max() - pixels)
    is_binary = np.mean(distance_from_extremes <= 0.03 * np.ptp(pixels)) >= 0.95
    return bool(is_binary or len(np.unique(pixels)) <= _MAX_MASK_VALUES)
