"""Finds the examples that are far from the rest of their class, by distances to nearest neighbours."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fslkit.contracts.support import squared_distances

_NEIGHBOUR_RANK = 3
"""The distance to this nearest neighbour is used, so that this many similar outliers cannot mask each other."""
_MAX_SAMPLE_SIZE = 2048
_BATCH_SIZE = 1024
_MIN_EXAMPLE_COUNT = 5
_UNRELATED_RATIO, _ISOLATED_RATIO, _MISPLACED_RATIO = 1.2, 1.5, 2.5
"""An outlier's least distance to its class, relative to the typical one, for each case in `find_outliers`."""
_ISOLATED_FRACTION = 0.9


def find_outliers(features: Tensor, labels: Tensor) -> Tensor:
    """`[N, D]` features, none of them near-copies within a class, to an `[N]` mask. Each class keeps an inlier.

    An outlier is unusually far from its class, and is one of:
    - unrelated: farther from every example than the classes typically are from each other;
    - isolated: about as far from every example as a typical one is from its nearest other classes;
    - misplaced: near other examples, but as far from its own class as another class is.
    """
    points = functional.normalize(features.cpu().float())
    sizes = labels.bincount()
    is_paired = sizes[labels] > 1
    if len(labels) < _MIN_EXAMPLE_COUNT or not is_paired.any():
        return torch.zeros(len(labels), dtype=torch.bool)
    class_rows = [rows for rows in labels.argsort(stable=True).split(sizes.tolist()) if len(rows) > 1]
    class_distances, class_medians = torch.full((len(labels),), torch.inf), torch.zeros(len(labels))
    for rows in class_rows:
        class_distances[rows] = _measure_neighbour_distances(points[rows], min(_NEIGHBOUR_RANK, len(rows) // 2))
        class_medians[rows] = class_distances[rows].median() * (len(rows) > 2)  # a pair has only one distance
    ratios = class_distances / class_medians.clamp_min(class_distances[is_paired].median())

    rank = min(_NEIGHBOUR_RANK, len(labels) // 3)
    distances = _measure_neighbour_distances(points, rank).minimum(class_distances)
    typical_separation, nearest_separation = _measure_class_separations(points, labels, rank)
    is_outlier = is_paired & (
        ((ratios > _UNRELATED_RATIO) & (distances > typical_separation))
        | ((ratios > _ISOLATED_RATIO) & (distances > _ISOLATED_FRACTION * nearest_separation))
        | ((ratios > _MISPLACED_RATIO) & (class_distances > nearest_separation))
    )
    for rows in class_rows:
        if is_outlier[rows].all():
            is_outlier[rows[(points[rows] @ points.sum(dim=0)).argmax()]] = False
    return is_outlier


def _measure_neighbour_distances(points: Tensor, rank: int) -> Tensor:
    """`[N]`: each point's distance to its `rank`-th nearest other point, in a sample of bounded size."""
    reference_rows = torch.from_numpy(np.random.default_rng(0).permutation(len(points))[:_MAX_SAMPLE_SIZE])
    references, parts = points[reference_rows], []
    for rows in torch.arange(len(points)).split(_BATCH_SIZE):
        distances = squared_distances(points[rows], references).masked_fill(rows[:, None] == reference_rows, torch.inf)
        parts.append(distances.topk(rank, largest=False).values[:, -1])
    return torch.cat(parts).clamp_min(1e-6).sqrt()


def _measure_class_separations(points: Tensor, labels: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The median distance to a point of another class, and to the `rank`-th nearest such point, in a sample."""
    rows = torch.from_numpy(np.random.default_rng(0).permutation(len(points)))
    sorted_labels, order = labels[rows].sort(stable=True)
    ranks_in_class = torch.arange(len(rows)) - torch.searchsorted(sorted_labels, sorted_labels)
    rows = rows[order][ranks_in_class.argsort(stable=True)[:_MAX_SAMPLE_SIZE]]  # small classes are all included
    distances, is_other = squared_distances(points[rows], points[rows]).sqrt(), labels[rows, None] != labels[rows]
    nearest = distances.masked_fill(~is_other, torch.inf).topk(rank, largest=False).values
    return distances[is_other].median(), nearest.nan_to_num(posinf=0).amax(dim=1).median()
