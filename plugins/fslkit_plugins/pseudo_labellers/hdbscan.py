"""HDBSCAN (Campello et al., 2013) on a sparse distance graph."""

from typing import Literal

import numpy as np
from hdbscan import HDBSCAN
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor
from torch.nn import functional

from fslkit import Clustering, option
from fslkit_plugins.pseudo_labellers.density import DensityLabeller
from fslkit_plugins.pseudo_labellers.pairs import find_closest_pairs


class Hdbscan(DensityLabeller):
    """HDBSCAN (Campello et al., 2013), which needs no radius."""

    min_cluster_size: int = option(5, "Smaller clusters are noise.", at_least=2)
    selection: Literal["eom", "leaf"] = option("eom", "eom selects the most stable clusters, leaf the finest.")
    pairs_per_point: int = option(
        50, "For krjd: keep this many of the closest pairs per image. Other pairs get distance 1.", at_least=1
    )

    def cluster(self, points: Tensor) -> Clustering:
        if self.distance == "krjd":
            data, metric = self._prune_graph(self._build_connected_graph(points)), "precomputed"
        else:
            points = functional.normalize(points) if self.distance == "cosine" else points
            data, metric = points.cpu().double().numpy(), "euclidean"
        model = HDBSCAN(
            self.min_cluster_size,
            self.min_samples - 1,  # the package does not count the point itself
            metric=metric,
            cluster_selection_method=self.selection,
        )
        return Clustering(model.fit_predict(data).astype(np.int64))

    def _build_connected_graph(self, points: Tensor) -> sparse.csr_matrix:
        """Return the `[N, N]` distance graph, with a band of explicit entries at distance 1.

        The hdbscan package requires one connected component and `min_samples` entries per row.
        """
        point_count = len(points)
        pairs = find_closest_pairs(self.create_pair_source(points), count=self.pairs_per_point * point_count)
        graph = pairs.to_graph(point_count)
        offsets = [side * step for step in range(1, self.min_samples + 1) for side in (1, -1)]
        band = sparse.diags([1.0] * len(offsets), offsets, (point_count, point_count), format="csr")
        return graph.astype(np.float64) + (band - band.multiply(graph > 0))

    def _prune_graph(self, graph: sparse.csr_matrix) -> sparse.csr_matrix:
        """Keep only the edges that set a core distance or are in the minimum spanning tree.

        The hdbscan package iterates over every edge in Python.
        """
        graph.sort_indices()
        rows = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
        core_distances = graph.data[np.lexsort((graph.data, rows))][graph.indptr[:-1] + self.min_samples - 2]
        reachability = graph.copy()
        reachability.data = np.maximum(graph.data, np.maximum(core_distances[rows], core_distances[graph.indices]))
        required = graph.copy()
        required.data = (graph.data <= core_distances[rows]).astype(float)
        required += csgraph.minimum_spanning_tree(reachability)
        return graph.multiply(required + required.T > 0).tocsr()
