"""The base class of the density-based labellers: distance options, and the handling of duplicate points."""

from abc import abstractmethod
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fslkit import Clustering, FslError, Neighbours, PseudoLabeller, option
from fslkit_plugins.pseudo_labellers.dense_distances import DensePairs
from fslkit_plugins.pseudo_labellers.pairs import PairSource, find_closest_pairs


def find_distinct_rows(points: Tensor) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the first index of each distinct row of `[N, D]` points, and each row's index among those.

    It runs on the CPU, since MPS has no `unique(dim=0)` in torch 2.9.
    """
    rows = np.ascontiguousarray(points.cpu().numpy())
    whole_rows = rows.view(np.dtype((np.void, rows.strides[0]))).ravel()
    _, first_indices, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
    return first_indices, inverse


class DensityLabeller(PseudoLabeller):
    distance: Literal["krjd", "euclidean", "cosine"] = option("krjd", "krjd is the k-reciprocal Jaccard distance.")
    k1: int = option(20, "For krjd: the neighbourhood size. Set it near the class size.", at_least=2, at_most=500)
    k2: int = option(6, "For krjd: the number of neighbourhoods that are averaged.", at_least=1, at_most=500)
    min_samples: int = option(4, "The minimum neighbours of a core point, itself included.", at_least=2)

    @abstractmethod
    def cluster(self, points: Tensor) -> Clustering:
        """Cluster `[N, D]` distinct points."""

    def label(self, features: Tensor, rng: np.random.Generator) -> Clustering:
        """Cluster the distinct rows. Duplicates share a label, since they would displace a point's true neighbours."""
        first_indices, inverse = find_distinct_rows(features)
        distinct_rows = np.sort(first_indices)
        limits = {"min_samples": self.min_samples, "k1": self.k1 if self.distance == "krjd" else 0}
        for name, limit in limits.items():
            if len(distinct_rows) <= limit:
                raise FslError(
                    f"{name} = {limit} needs more than {limit} distinct images, but there are {len(distinct_rows)}. "
                    f"Lower pseudo_labeller.{name}, or add images."
                )
        clustering = self.cluster(features[distinct_rows].float())
        return Clustering(clustering.labels[np.searchsorted(distinct_rows, first_indices)][inverse], clustering.details)

    def neighbours(self, features: Tensor, count: int) -> Neighbours | None:
        if self.distance != "krjd" or len(features) <= self.k1:
            return None
        graph = find_closest_pairs(self.create_pair_source(features.float())).to_graph(len(features))
        rows = np.full((len(features), count), -1)
        for row, (start, stop) in enumerate(pairwise(graph.indptr)):
            closest = graph.indices[start:stop][np.argsort(graph.data[start:stop], kind="stable")[:count]]
            rows[row, : len(closest)] = closest
        return Neighbours("k-reciprocal", rows)

    def create_pair_source(self, points: Tensor) -> PairSource:
        if self.distance != "krjd":
            return DensePairs(points, cosine=self.distance == "cosine")
        from fslkit_plugins.pseudo_labellers.krjd import JaccardPairs

        return JaccardPairs(points, self.k1, self.k2)
