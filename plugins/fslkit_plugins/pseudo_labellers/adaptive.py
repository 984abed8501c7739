"""HDBSCAN (Campello et al., 2013) with its neighbourhood size selected by silhouette (Rousseeuw, 1987)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fslkit import Clustering, FslError, PseudoLabeller, option
from fslkit_plugins.pseudo_labellers.density import find_distinct_rows
from fslkit_plugins.pseudo_labellers.hdbscan import Hdbscan

_SCALES = [*((k1, 1) for k1 in (3, 5, 8, 13, 20, 30, 45, 70, 110)), *((50, 2**power) for power in range(2, 14))]
"""`(k1, stride)` pairs. Large clusters are found in a sample of one in `stride` images, then extended to the rest."""
_MAX_WORSE_SCALES, _MIN_QUALITY = 2, 0.05
"""The search stops after this many consecutive worse scales, once the threshold exceeds `_MIN_QUALITY`."""
_QUALITY_RATIO = 0.9
"""The finest clustering with this fraction of the best quality is selected, since silhouettes favour merging."""


class Adaptive(PseudoLabeller):
    """HDBSCAN on the k-reciprocal Jaccard distance, with a neighbourhood size selected by silhouette.

    Each noise point is then assigned to the nearest cluster, if it is about as similar to it as the members are.
    """

    strictness: float = option(
        0.1,
        "The quantile of members' similarities that a noise point must exceed to be assigned. 1 assigns none.",
        at_least=0,
        at_most=1,
    )

    def label(self, features: Tensor, rng: np.random.Generator) -> Clustering:
        points = functional.normalize(features.float())
        if (distinct_count := len(find_distinct_rows(points)[0])) < 6:
            raise FslError(f"Clustering needs 6 distinct images or more, and there are {distinct_count}. Add images.")
        candidates: list[tuple[float, int, Tensor]] = []
        order = rng.permutation(len(points))
        for k1, stride in (scale for scale in _SCALES if scale[0] * scale[1] <= distinct_count // 2):
            rows, labels = np.sort(order[::stride]), torch.full((len(points),), -1, device=points.device)
            labels[rows] = torch.from_numpy(_create_labeller(k1).label(features[rows], rng).labels).to(points.device)
            candidates.append((_compute_quality(points[rows], labels[rows]), k1 * stride, labels))
            threshold = _QUALITY_RATIO * max(quality for quality, _, _ in candidates)
            if threshold > _MIN_QUALITY and all(
                quality < threshold for quality, _, _ in candidates[-_MAX_WORSE_SCALES:]
            ):
                break
        quality, scale, labels = next(
            (candidate for candidate in candidates if candidate[0] >= threshold), candidates[0]
        )
        return Clustering(self._assign_noise(points, labels).cpu().numpy(), {"neighbourhood": scale, "merit": quality})

    def _assign_noise(self, points: Tensor, labels: Tensor) -> Tensor:
        if labels.max() < 0 or self.strictness == 1:
            return labels
        centres = functional.normalize(_sum_by_cluster(points, labels))
        similarities, nearest = map(
            torch.cat, zip(*((block @ centres.T).max(dim=1) for block in points.split(4096)), strict=True)
        )
        is_assigned = (labels < 0) & (similarities > similarities[labels >= 0].quantile(self.strictness))
        return torch.where(is_assigned, nearest, labels)


def _create_labeller(k1: int) -> Hdbscan:
    k2, min_cluster_size = max(2, round(0.3 * k1)), max(3, k1 // 3)
    return Hdbscan(k1=k1, k2=k2, min_samples=3, min_cluster_size=min_cluster_size, pairs_per_point=max(50, k1))


def _sum_by_cluster(points: Tensor, labels: Tensor) -> Tensor:
    is_clustered = labels >= 0
    sums = points.new_zeros(int(labels.max()) + 1, points.shape[1])
    return sums.index_add_(0, labels[is_clustered], points[is_clustered])


def _compute_quality(points: Tensor, labels: Tensor) -> float:
    """Return the mean silhouette times the normalised entropy of the cluster sizes.

    Without the entropy, one cluster of outliers beside one cluster of all other points would score highest.
    """
    sizes = labels[labels >= 0].bincount()
    evenness = torch.special.entr(sizes / sizes.sum()).sum() / math.log(max(2, len(sizes)))
    return float(compute_silhouettes(points, labels).mean() * evenness)


def compute_silhouettes(points: Tensor, labels: Tensor) -> Tensor:
    """Return the `[N]` cosine silhouettes of `[N, D]` unit vectors, with 0 for noise.

    They are computed from the clusters' sums, without an N x N matrix.
    """
    scores = points.new_zeros(len(points))
    if labels.max() < 1:
        return scores
    sums, sizes = _sum_by_cluster(points, labels), labels[labels >= 0].bincount()
    for rows in torch.nonzero(labels >= 0)[:, 0].split(4096):
        totals, own_labels = sizes - points[rows] @ sums.T, labels[rows, None]
        intra_distances = totals.gather(1, own_labels)[:, 0] / (sizes[labels[rows]] - 1).clamp_min(1)
        nearest_distances = (totals / sizes).scatter_(1, own_labels, torch.inf).amin(dim=1)
        scale = torch.maximum(nearest_distances, intra_distances).clamp_min(1e-12)
        scores[rows] = (nearest_distances - intra_distances) / scale
    return scores
