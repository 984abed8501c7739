"""Finds the images of a split that duplicate one another or an image that the model has seen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fslkit.base.array_types import Indices
from fslkit.base.digests import compute_digest
from fslkit.data.copies.grouping import SIGNATURE_VERSION, Signatures, group_copies, match_copies
from fslkit.data.items import Mask
from fslkit.evaluation.seen_images import SeenImages
from fslkit.storage.cache.arrays import load_cached_array
from fslkit.storage.content_digests import Digests


class Copies(NamedTuple):
    """`[N]` arrays over the images of one split."""

    groups: Indices
    """For each image, the index of its first copy, which may be its own index."""
    leaked: Mask
    """Whether the image is a copy of an excluded image."""


def find_copies(split: SeenImages, seen: SeenImages, excluded_digests: Digests) -> Copies:
    """Find the copies within a split, and the copies of `excluded_digests`.

    `split.trained` holds the images to check. `seen` holds the signatures of `excluded_digests`, where known. Without
    signatures in `split`, only identical files or rows count as copies.
    """
    leaked = np.isin(split.trained, excluded_digests)
    if not len(split.signatures):
        _, first_indices, inverse = np.unique(split.trained, return_index=True, return_inverse=True)
        return Copies(first_indices[inverse], leaked)
    rows = np.sort(np.unique(seen.signature_digests, return_index=True)[1])
    rows = rows[np.isin(seen.signature_digests[rows], excluded_digests)]
    references = seen.signatures[rows], seen.signature_labels[rows]
    key = compute_digest(
        SIGNATURE_VERSION, split.signatures, split.signature_labels.tolist(), references[0], references[1].tolist()
    )
    groups, matched = np.array(
        load_cached_array(
            "digests", key, (2, len(leaked)), np.int64, lambda start: _search_near_copies(split, *references)[start:]
        )
    )
    return Copies(groups, leaked | (matched > 0))


def _search_near_copies(split: SeenImages, signatures: Signatures, labels: NDArray[np.str_]) -> tuple[Indices, Mask]:
    """Return the fields of `Copies`, given the `signatures` and `labels` of the excluded images.

    Labelled references are grouped with their labels, so a mirror image under another label is not a leak.
    """
    image_count, labelled = len(split.signatures), labels != ""
    groups = group_copies(
        np.concatenate([split.signatures, signatures[labelled]]),
        np.concatenate([split.signature_labels, labels[labelled]]),
    )
    leaked = np.isin(groups[:image_count], groups[image_count:]) | match_copies(split.signatures, signatures[~labelled])
    return groups[:image_count], leaked
