"""DBSCAN (Ester et al., 1996) with the radius rule of UFLST (Ji et al., 2020)."""

import warnings

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.exceptions import EfficiencyWarning
from torch import Tensor

from fslkit import Clustering, FslError, option
from fslkit_plugins.pseudo_labellers.density import DensityLabeller
from fslkit_plugins.pseudo_labellers.pairs import MAX_PAIRS, ZERO_TOLERANCE, find_closest_pairs


class Dbscan(DensityLabeller):
    """DBSCAN whose radius is the mean of the smallest pair distances, as in UFLST (Ji et al., 2020)."""

    pairs_per_point: float | None = option(
        None, "Pairs per image to average: 6, unless rho or eps is set. More pairs give a larger radius.", above=0
    )
    rho: float | None = option(None, "Average this fraction of all pairs instead.", above=0, at_most=1)
    eps: float | None = option(None, "Use this radius instead.", above=0)

    def __attrs_post_init__(self) -> None:
        if len(radius_options := [name for name in ("pairs_per_point", "rho", "eps") if getattr(self, name)]) > 1:
            raise FslError(f"{' and '.join(radius_options)} each set the radius. Keep one, and set the rest to none.")
        if self.distance == "krjd" and (self.eps or 0) >= 1:
            raise FslError("krjd distances are at most 1, so this eps would merge all images. Set eps below 1.")

    def cluster(self, points: Tensor) -> Clustering:
        point_count = len(points)
        if self.eps is not None:
            eps, pairs = self.eps, find_closest_pairs(self.create_pair_source(points), limit=self.eps)
        else:
            pair_count = self._count_pairs_to_average(point_count)
            source = self.create_pair_source(points)
            pairs = find_closest_pairs(source, count=pair_count)
            smallest = pairs.find_smallest_distances(pair_count).astype(np.float64)
            unlisted_count = min(pair_count - len(smallest), point_count * (point_count - 1) // 2 - len(pairs.distance))
            total = smallest.sum() + (unlisted_count * source.max_distance if unlisted_count else 0)
            eps = max(
                ZERO_TOLERANCE,
                min(total / max(1, len(smallest) + unlisted_count), source.max_distance - ZERO_TOLERANCE),
            )
        graph = pairs.select_within(eps).to_graph(point_count)
        graph.data[:] = 1  # only adjacency matters, and equal entries need no sorting
        with warnings.catch_warnings(action="ignore", category=EfficiencyWarning):  # sklearn adds the diagonal
            labels = DBSCAN(eps=1, min_samples=self.min_samples, metric="precomputed").fit_predict(graph)
        return Clustering(labels.astype(np.int64), {"eps": float(eps)})

    def _count_pairs_to_average(self, point_count: int) -> int:
        name = "pairs_per_point" if self.rho is None else "rho"
        pair_count = (
            (self.pairs_per_point or 6) * point_count
            if self.rho is None
            else self.rho * point_count * (point_count - 1) / 2
        )
        if pair_count > MAX_PAIRS:
            raise FslError(f"{name} selects {pair_count:,.0f} pairs, and the limit is {MAX_PAIRS:,}. Lower it.")
        return max(1, round(pair_count))
