"""Finds near-copies from pixels alone: re-encoded, resized, cropped, padded or mirrored files, and burst frames."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fslkit.base.array_types import Indices
from fslkit.data.copies.search import compute_descriptors, find_neighbours
from fslkit.data.copies.signatures import (
    SIGNATURE_FORMAT,
    SIGNATURE_LENGTH,
    SIGNATURE_VERSION,
    Signatures,
    compute_signature,
    compute_signatures,
    crop_signatures,
)
from fslkit.data.copies.verification import Verdict, verify_pairs
from fslkit.data.items import Mask
from fslkit.storage.content_digests import compute_row_digests

__all__ = [
    "SIGNATURE_FORMAT",
    "SIGNATURE_LENGTH",
    "SIGNATURE_VERSION",
    "Signatures",
    "compute_signature",
    "compute_signatures",
    "group_copies",
    "match_copies",
]

_BATCH_SIZE = 512
_MIN_FIXED_SCENE_COUNT = 3
_CROP_SCALES = (
    *((scale, scale) for scale in (0.9, 0.8)),
    *(scales for scale in (0.87, 0.75, 0.66, 0.56) for scales in ((scale, 1.0), (1.0, scale))),
)
"""The (width, height) fractions of the centre crops that are searched. An image is a centre crop of its padded copy."""
_CROP_CANDIDATE_COUNT = 4
_MAX_CROP_SEARCH_COUNT = 10_000
"""The crops of a larger collection are not searched, since that costs one search for each of `_CROP_SCALES`."""


def group_copies(signatures: Signatures, labels: ArrayLike | None = None) -> Indices:
    """`[N]` group ids, equal for near-copies. A group's id is the index of its first member.

    Images with different `labels` are joined only if neither is mirrored, cropped or moved, and no region differs.
    """
    if not len(signatures):
        return np.zeros(0, np.int64)
    classes = np.zeros(len(signatures), np.int64) if labels is None else _find_first_indices(np.asarray(labels))
    digests = compute_row_digests(signatures)
    identical = _find_first_indices(digests)
    distinct = np.unique(_find_first_indices(identical * len(classes) + classes))
    descriptors = compute_descriptors(signatures, distinct)
    groups, shares_scene = identical, np.zeros(len(signatures), bool)
    queries = references = np.arange(len(distinct))
    while len(queries):
        previous = groups
        pairs = _list_candidate_pairs(descriptors, queries, references)
        for first, second in (distinct[each] for each in pairs):
            pending = groups[first] != groups[second]
            first, second = first[pending], second[pending]
            same_class = classes[first] == classes[second]
            verdicts = _verify_batches(signatures, first, signatures, second, same_class)
            joined = verdicts >= np.where(same_class, Verdict.COPY, Verdict.STATIONARY_COPY)
            groups = _merge_groups(groups, first[joined], second[joined])
            across = ~same_class & (verdicts >= Verdict.SAME_SCENE)
            shares_scene[first[across]] = shares_scene[second[across]] = True
        # Copies fill each other's neighbour lists, so the groups that grew search again, with one member each.
        references = np.flatnonzero(groups[distinct] == distinct)
        queries = references[np.isin(distinct[references], groups[groups != previous])]

    def is_eligible(first: Indices, second: Indices) -> Mask:
        first, second = distinct[first], distinct[second]
        return np.asarray((classes[first] == classes[second]) & (groups[first] != groups[second]))

    if len(distinct) <= _MAX_CROP_SEARCH_COUNT:
        first, second = distinct[_match_crops(signatures[distinct], signatures[distinct], is_eligible)]
        groups = _merge_groups(groups, first, second)
    return np.where(_find_fixed_scenes(groups, classes, shares_scene), identical, groups)


def match_copies(signatures: Signatures, reference_signatures: Signatures) -> Mask:
    """`[N]`: whether each image is a near-copy of any reference image."""
    if not len(signatures) or not len(reference_signatures):
        return np.zeros(len(signatures), bool)
    digests, reference_digests = compute_row_digests(signatures), compute_row_digests(reference_signatures)
    matched = np.isin(digests, reference_digests)
    queries, references = np.flatnonzero(~matched), np.unique(reference_digests, return_index=True)[1]
    descriptors = compute_descriptors(signatures, queries), compute_descriptors(reference_signatures, references)
    for neighbours in find_neighbours(*descriptors).T:
        pending = (neighbours >= 0) & ~matched[queries]
        first, second = queries[pending], references[neighbours[pending]]
        verdicts = _verify_batches(signatures, first, reference_signatures, second, np.ones(len(first), bool))
        matched[first] = verdicts >= Verdict.COPY
    queries = np.flatnonzero(~matched)
    if len(queries) and max(len(queries), len(references)) <= _MAX_CROP_SEARCH_COUNT:
        matched[queries[_match_crops(signatures[queries], reference_signatures[references])[0]]] = True
        matched[queries[_match_crops(reference_signatures[references], signatures[queries])[1]]] = True
    return matched


def _match_crops(
    signatures: Signatures, references: Signatures, is_eligible: Callable[[Indices, Indices], Mask] | None = None
) -> Indices:
    """`[2, P]` indices of the pairs in which the reference is a near-copy of a centre crop of the image."""
    rows = np.arange(len(signatures))
    crops = np.concatenate([crop_signatures(signatures, scales) for scales in _CROP_SCALES])
    descriptors = compute_descriptors(crops, np.arange(len(crops)))
    reference_descriptors = compute_descriptors(references, np.arange(len(references)))
    # All `[N, len(_CROP_SCALES) * 3]`. Of a crop's 3 neighbours, one may be its own image.
    neighbours = np.hstack([find_neighbours(each, reference_descriptors, 3) for each in descriptors.split(len(rows))])
    crop_indices = (rows[:, None] + len(rows) * np.arange(len(_CROP_SCALES))).repeat(3, axis=1)
    similarities = np.stack(
        [
            (descriptors[first] * reference_descriptors[second]).sum(dim=1).numpy()
            for first, second in zip(crop_indices.T, neighbours.T, strict=True)
        ],
        axis=1,
    )
    is_valid = (neighbours >= 0) & (is_eligible is None or is_eligible(rows[:, None], neighbours))
    best = rows[:, None], np.argsort(np.where(is_valid, -similarities, np.inf), axis=1)[:, :_CROP_CANDIDATE_COUNT]
    first, second = crop_indices[best][is_valid[best]], neighbours[best][is_valid[best]]
    verdicts = _verify_batches(crops, first, references, second, np.ones(len(first), bool), is_cropped=True)
    return np.stack([first % len(rows), second])[:, verdicts >= Verdict.COPY]


def _list_candidate_pairs(descriptors: Tensor, queries: Indices, references: Indices) -> list[Indices]:
    """For each neighbour rank, `[2, P]` indices into `descriptors`. Each unordered pair occurs once."""
    neighbours = find_neighbours(descriptors[queries], descriptors[references]).T
    ranks, positions = np.nonzero((neighbours >= 0) & (references[neighbours] != queries))
    pairs = np.sort([queries[positions], references[neighbours[ranks, positions]]], axis=0)
    unique = np.unique(pairs[0] * len(descriptors) + pairs[1], return_index=True)[1]
    return [pairs[:, unique[ranks[unique] == rank]] for rank in np.unique(ranks[unique])]


def _verify_batches(
    signatures: Signatures,
    indices: Indices,
    other_signatures: Signatures,
    other_indices: Indices,
    reorientable: Mask,
    is_cropped: bool = False,
) -> Indices:
    verdicts = np.zeros(len(indices), np.int64)
    for start in range(0, len(indices), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        verdicts[batch] = verify_pairs(
            signatures[indices[batch]], other_signatures[other_indices[batch]], reorientable[batch], is_cropped
        )
    return verdicts


def _merge_groups(groups: Indices, first: Indices, second: Indices) -> Indices:
    if not len(first):
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = coo_array((np.ones(len(first), bool), (groups[first], groups[second])), shape=(len(groups), len(groups)))
    return _find_first_indices(connected_components(edges, directed=False)[1][groups])


def _find_fixed_scenes(groups: Indices, classes: Indices, shares_scene: Mask) -> Mask:
    """The members of each group that holds most of a class, and whose scene another class also shows.

    These are frames of a fixed camera, such as its photos of faultless parts. The labels show that the scene does not
    identify the object.
    """
    cells = _find_first_indices(groups * len(classes) + classes)
    counts = np.bincount(cells)[cells]
    is_majority = (counts >= _MIN_FIXED_SCENE_COUNT) & (2 * counts > np.bincount(classes)[classes])
    return np.isin(groups, np.intersect1d(groups[is_majority], groups[shares_scene]))


def _find_first_indices(values: NDArray[Any]) -> Indices:
    """For each value, the index of its first occurrence."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse].astype(np.int64)
