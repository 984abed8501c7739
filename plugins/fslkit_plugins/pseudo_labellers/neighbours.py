"""Exact Euclidean nearest neighbours, computed in blocks of rows on the features' device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_EXTRA_CANDIDATES = 4
"""Candidates beyond `k`, so that rounding in the matrix product cannot exclude a true neighbour."""


class NearestNeighbours(NamedTuple):
    nearest: Tensor
    """`[N, k + 1]`: each point itself, then its k nearest, nearest first."""
    farthest: Tensor
    """`[N]`: the squared distance to the farthest point."""


def iterate_distance_blocks(points: Tensor, others: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each block's first row index and its squared distances to `others`. The blocks share one buffer."""
    centre = others.mean(dim=0)  # centring reduces cancellation error
    points, others = points - centre, others - centre
    left = torch.column_stack([points, points.square().sum(dim=1), torch.ones_like(points[:, 0])])
    right = torch.column_stack([-2 * others, torch.ones_like(others[:, 0]), others.square().sum(dim=1)]).T
    block_size = max(128, (1 << (27 if points.is_cuda else 22)) // len(others))
    buffer = points.new_empty(min(block_size, len(points)), len(others))
    for start in range(0, len(points), block_size):
        block = left[start : start + block_size]
        yield start, torch.mm(block, right, out=buffer[: len(block)])


def compute_pair_distances(points: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return the squared distance between rows `first[i]` and `second[i]`, computed from differences for precision."""
    chunk_size = max(1, (1 << (25 if points.is_cuda else 19)) // points.shape[1])
    distances = points.new_empty(len(first))
    for first_chunk, second_chunk, out in zip(
        first.split(chunk_size), second.split(chunk_size), distances.split(chunk_size), strict=True
    ):
        torch.sum(
            points.index_select(0, first_chunk).sub_(points.index_select(0, second_chunk)).square_(), dim=1, out=out
        )
    return distances


def find_neighbours(points: Tensor, k: int) -> NearestNeighbours:
    """Find the `k` nearest neighbours of each of `[N, D]` points. Requires `k < N`.

    `topk` over a whole row is slow, so the columns are partitioned into groups. The k smallest entries lie in the k
    groups with the smallest minima, and only those groups are searched.
    """
    point_count, device = len(points), points.device
    candidate_count = min(point_count, k + 1 + _EXTRA_CANDIDATES)
    group_size = max(1, math.isqrt(point_count // candidate_count) // 2)
    group_count = math.ceil(point_count / group_size)
    member_offsets = torch.arange(group_size, device=device) * group_count
    padded = torch.cat([points, points[: group_size * group_count - point_count]])
    candidates = torch.empty(point_count, candidate_count, dtype=torch.int64, device=device)
    farthest = points.new_empty(point_count)
    for start, block in iterate_distance_blocks(points, padded):
        rows = slice(start, start + len(block))
        farthest[rows] = block.amax(dim=1)
        block[:, point_count:] = math.inf
        block.diagonal(start).fill_(-math.inf)
        group_minima = block.view(-1, group_size, group_count).amin(dim=1)
        best_groups = group_minima.topk(candidate_count, largest=False, sorted=False).indices
        columns = (best_groups[:, :, None] + member_offsets).flatten(1)
        candidates[rows] = columns.gather(1, block.gather(1, columns).topk(candidate_count, largest=False).indices)
    source_rows = torch.arange(point_count, device=device).repeat_interleave(candidate_count)
    exact_distances = compute_pair_distances(points, source_rows, candidates.flatten()).view_as(candidates)
    return NearestNeighbours(candidates.gather(1, exact_distances.argsort(dim=1, stable=True)[:, : k + 1]), farthest)
