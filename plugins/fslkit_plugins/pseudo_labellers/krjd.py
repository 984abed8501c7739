"""The k-reciprocal Jaccard distance of Zhong et al. (2017), exact and sparse."""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from fslkit_plugins.pseudo_labellers.neighbours import compute_pair_distances, find_neighbours
from fslkit_plugins.pseudo_labellers.pairs import Pairs

_PAIRS_PER_BLOCK = 1 << 20


class JaccardPairs:
    """A `PairSource` of the pairs whose neighbourhoods overlap. All other pairs are at distance 1."""

    max_distance = 1.0

    def __init__(self, points: Tensor, k1: int, k2: int) -> None:
        self.point_count = len(points)
        self.rows = compute_neighbourhood_weights(points, k1, k2)
        self.columns = self.rows.tocsc()

    def find_pairs(self, start: int, limit: float) -> tuple[Pairs, int]:
        rows, columns = ((matrix.indptr, matrix.indices, matrix.data) for matrix in (self.rows, self.columns))
        first, second, distance, stop = _compute_jaccard_pairs(rows, columns, start, limit, _PAIRS_PER_BLOCK)
        return Pairs(first, second, distance), stop


def compute_neighbourhood_weights(points: Tensor, k1: int, k2: int) -> sparse.csr_array:
    """Return `[N, N]` weights over each point's expanded k-reciprocal neighbours. Each row sums to 1."""
    point_count = len(points)
    neighbours = find_neighbours(points, min(point_count - 1, max(k1, k2 - 1)))
    nearest = neighbours.nearest.cpu().numpy().astype(np.int32)

    def build_knn_graph(k: int) -> sparse.csr_array:
        columns = nearest[:, : k + 1]
        starts = np.arange(point_count + 1, dtype=np.int32) * columns.shape[1]
        return sparse.csr_array(
            (np.ones(columns.size, np.float32), columns.flatten(), starts), (point_count, point_count)
        )

    def build_reciprocal_graph(k: int) -> sparse.csr_array:
        forward = build_knn_graph(k)
        return forward.multiply(forward.T).tocsr()

    full, half = build_reciprocal_graph(k1), build_reciprocal_graph(round(k1 / 2))
    shared = (full @ half).multiply(full).tocsr()  # [i, j]: the size of the intersection of R(j, k1 / 2) and R(i, k1)
    shared.data = (3 * shared.data > 2 * np.diff(half.indptr)[shared.indices]).astype(np.float32)
    shared.eliminate_zeros()
    weights = full + shared @ half

    rows, columns = (torch.from_numpy(indices).to(points.device) for indices in weights.tocoo().coords)
    scaled = compute_pair_distances(points, rows, columns) / neighbours.farthest.clamp_min(1e-30)[rows]
    weights.data = (-scaled).exp().cpu().numpy()
    return _normalise_rows(build_knn_graph(k2 - 1)) @ _normalise_rows(weights)


def _normalise_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return matrix


CompressedMatrix = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]


@numba.njit(cache=True)
def _compute_jaccard_pairs(
    rows: CompressedMatrix, columns: CompressedMatrix, start: int, limit: float, min_pair_count: int
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32], int]:
    """Return the pairs within `limit` for rows from `start`, until `min_pair_count` are found, and the next row.

    A pair's overlap is the sum of `min(V[i, m], V[j, m])` over the shared columns `m`.
    """
    row_starts, row_columns, row_values = rows
    column_starts, column_rows, column_values = columns
    size = len(row_starts) - 1
    first, second = np.empty(min_pair_count + size, np.int32), np.empty(min_pair_count + size, np.int32)
    distances = np.empty(min_pair_count + size, np.float32)
    overlap, touched = np.zeros(size), np.empty(size + 1, np.int32)
    pair_count, i = 0, start
    while i < size and pair_count < min_pair_count:
        partner_count = 0
        for entry in range(row_starts[i], row_starts[i + 1]):
            column, value = row_columns[entry], row_values[entry]
            for other in range(column_starts[column + 1] - 1, column_starts[column] - 1, -1):
                j = column_rows[other]
                if j <= i:
                    break
                touched[partner_count] = j
                partner_count += overlap[j] == 0
                overlap[j] += min(value, column_values[other])
        for j in touched[:partner_count]:
            distance = np.float32(max(0.0, 1 - overlap[j] / (2 - overlap[j])))
            overlap[j] = 0
            if distance <= limit:
                first[pair_count], second[pair_count], distances[pair_count] = i, j, distance
                pair_count += 1
        i += 1
    return first[:pair_count].copy(), second[:pair_count].copy(), distances[:pair_count].copy(), i
