"""Collects the closest pairs of a set of points, without materialising all N x N distances."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fslkit import FslError

MAX_PAIRS = 50_000_000
ZERO_TOLERANCE = 1e-6
"""Distances up to this value are treated as 0."""


class Pairs(NamedTuple):
    """Point pairs and their distances. Each pair occurs once, with `first < second`."""

    first: NDArray[np.int32]
    second: NDArray[np.int32]
    distance: NDArray[np.float32]

    def select_within(self, limit: float) -> "Pairs":
        mask = self.distance <= limit
        return Pairs(self.first[mask], self.second[mask], self.distance[mask])

    def find_smallest_distances(self, count: int) -> NDArray[np.float32]:
        """Return the `count` smallest nonzero distances, or all of them if there are fewer."""
        positive = self.distance[self.distance > ZERO_TOLERANCE]
        return np.partition(positive, count - 1)[:count] if len(positive) > count else positive

    def to_graph(self, point_count: int) -> sparse.csr_matrix:
        """Return a symmetric `[N, N]` matrix. Zero distances become tiny ones, since sparse formats drop zeros."""
        upper = sparse.csr_matrix(
            (np.maximum(self.distance, ZERO_TOLERANCE), (self.first, self.second)), (point_count, point_count)
        )
        return upper + upper.T


class PairSource(Protocol):
    """Lists pairs of points in blocks of rows."""

    point_count: int
    max_distance: float
    """The distance of every pair that the source does not list."""

    def find_pairs(self, start: int, limit: float) -> tuple[Pairs, int]:
        """Return the pairs within `limit` for a block of rows beginning at `start`, and the first row after it."""


def find_closest_pairs(source: PairSource, *, count: int | None = None, limit: float = np.inf) -> Pairs:
    """Return the pairs within `limit`. With `count`, only those up to the `count`-th smallest nonzero distance."""
    blocks: list[Pairs] = []
    start = new_pair_count = 0
    while start < source.point_count:
        pairs, start = source.find_pairs(start, limit)
        blocks.append(pairs)
        new_pair_count += len(pairs.distance)
        if count is None and new_pair_count > MAX_PAIRS:
            raise FslError(f"more than {MAX_PAIRS:,} pairs of images lie within {limit:g}. Lower pseudo_labeller.eps.")
        if start == source.point_count or (count is not None and new_pair_count > 2 * count):
            pairs = Pairs(*map(np.concatenate, zip(*blocks, strict=True)))
            if count is not None and len(smallest := pairs.find_smallest_distances(count)) == count:
                limit = float(smallest.max())
            blocks, new_pair_count = [pairs.select_within(limit)], 0
    return blocks[0]
