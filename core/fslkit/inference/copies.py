"""Finds the near-copies among a model's examples, its unlabelled images and the images that its run has seen."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fslkit.base.array_types import Indices
from fslkit.base.errors import FslError
from fslkit.data.copies import grouping as near_copies
from fslkit.data.copies.grouping import SIGNATURE_FORMAT, Signatures
from fslkit.data.image_inputs import ImageInput, read_image_input
from fslkit.data.images.files import Page
from fslkit.data.items import ImageFiles, Mask
from fslkit.data.labels import Label
from fslkit.evaluation.seen_images import SeenImages
from fslkit.storage.content_digests import Digests, compute_row_digests


def compute_digests(images: Sequence[ImageInput]) -> Digests:
    """Of a file's bytes or an array's values, as a run records them. For a PIL image, of its reduced pixels."""
    digests, files = np.zeros(len(images), np.int64), _select_files(images)
    digests[list(files)] = ImageFiles(list(files.values())).digests
    for row, image in enumerate(images):
        if row not in files:
            with suppress(FslError):  # embedding names all the unreadable images together
                pixels = image if isinstance(image, np.ndarray) else read_image_input(image, SIGNATURE_FORMAT)
                digests[row] = compute_row_digests(pixels[None])[0]
    return digests


def compute_signatures(images: Sequence[ImageInput]) -> Signatures:
    """Every image must be readable."""
    signatures, files = np.empty((len(images), near_copies.SIGNATURE_LENGTH), np.uint8), _select_files(images)
    if files:
        signatures[list(files)] = near_copies.compute_signatures(ImageFiles(list(files.values())))
    for row, image in enumerate(images):
        if row not in files:
            signatures[row] = near_copies.compute_signature(read_image_input(image, SIGNATURE_FORMAT))
    return signatures


def _select_files(images: Sequence[ImageInput]) -> dict[int, Path | Page]:
    return {row: image for row, image in enumerate(images) if isinstance(image, Path | Page)}


def select_distinct_rows(feature_digests: Digests, labels: Indices) -> Indices:
    """The first row with each digest in each class, sorted by class and digest so that input order is irrelevant."""
    rows: Indices = np.unique(np.stack([labels, feature_digests], axis=1), axis=0, return_index=True)[1]
    return rows


def group_examples(signatures: Signatures, feature_digests: Digests, labels: Indices) -> Indices:
    """`[N]` group ids. Images with identical features are copies too, even if they differ outside a crop."""
    _, first_rows, indices = np.unique(feature_digests, return_index=True, return_inverse=True)
    return near_copies.group_copies(signatures[first_rows[indices]], labels)


def find_seen_examples(digests: Digests, signatures: Signatures, seen_images: SeenImages) -> Mask:
    """`[N]`: whether the run's weights were trained or chosen on each image, or on a near-copy of it."""
    return np.isin(digests, seen_images.get_excluded_digests("test")) | near_copies.match_copies(
        signatures, seen_images.signatures
    )


def select_new_rows(signatures: Signatures, feature_digests: Digests, example_count: int) -> Indices:
    """Of the rows from `example_count` on, one for each set of near-copies that holds no example."""
    rows = np.unique(feature_digests, return_index=True)[1]
    rows = rows[rows >= example_count]
    rows = rows[~near_copies.match_copies(signatures[rows], signatures[:example_count])]
    return rows[np.unique(near_copies.group_copies(signatures[rows]), return_index=True)[1]]


def list_conflicts(groups: Indices, names: Sequence[str], labels: Sequence[Label]) -> list[list[tuple[str, Label]]]:
    """For each group that spans several classes, the name of one example from each, with its label."""
    members = defaultdict[int, dict[Label, str]](dict)
    for group, name, label in zip(groups.tolist(), names, labels, strict=True):
        members[group].setdefault(label, name)
    return [[(name, label) for label, name in each.items()] for each in members.values() if len(each) > 1]
