"""KRJD and DBSCAN on dense N x N arrays: the baseline for the sparse implementation in `krjd.py`."""

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.metrics import euclidean_distances


def cluster_dense(points, pairs_per_point=6, k1=20, k2=6, min_samples=4):
    point_count = len(points)
    squared = euclidean_distances(points, squared=True)
    nearest = np.argsort(squared, axis=1)[:, : k1 + 1].copy()

    def find_reciprocal_neighbours(i, k):
        forward = nearest[i, : k + 1]
        return forward[(nearest[forward, : k + 1] == i).any(axis=1)]

    weights = np.zeros_like(squared)
    for i in range(point_count):
        neighbours = find_reciprocal_neighbours(i, k1)
        half_sets = [find_reciprocal_neighbours(j, round(k1 / 2)) for j in neighbours]
        members = np.unique(
            np.concatenate([neighbours, *(h for h in half_sets if 3 * np.isin(h, neighbours).sum() > 2 * len(h))])
        )
        similarities = np.exp(-squared[i, members] / squared[i].max())
        weights[i, members] = similarities / similarities.sum()
    del squared
    weights = np.stack([weights[rows[:k2]].mean(axis=0) for rows in nearest])

    nonzero_rows = [np.flatnonzero(column) for column in weights.T]
    distances = np.empty_like(weights)
    for i in range(point_count):
        overlap = np.zeros(point_count)
        for column in np.flatnonzero(weights[i]):
            overlap[nonzero_rows[column]] += np.minimum(weights[i, column], weights[nonzero_rows[column], column])
        distances[i] = np.maximum(0, 1 - overlap / (2 - overlap))
    del weights

    upper = np.triu(distances, 1)
    eps = float(np.sort(upper[upper > 1e-6])[: round(pairs_per_point * point_count)].mean())
    del upper
    return DBSCAN(eps=eps, min_samples=min_samples, metric="precomputed").fit_predict(distances), eps
