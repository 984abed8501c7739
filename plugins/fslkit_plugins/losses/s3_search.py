"""S3's loss-augmented inference (Rahimpour and Qi): an assignment close to the prototypes but unlike the labels."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, gammaln, xlogy

Floats = NDArray[np.float64]


@lru_cache(maxsize=16)
def _compute_count_tables(class_sizes: tuple[int, ...]) -> tuple[Floats, Floats]:
    """For each cluster size from 0 to N, its term in an entropy and in the expected mutual information."""
    total = sum(class_sizes)
    counts, expected_information = np.arange(total + 1), np.zeros(total + 1)
    for class_size, repeats in zip(*np.unique(class_sizes, return_counts=True), strict=True):
        overlaps, cluster_sizes = np.arange(1, class_size + 1), counts[1:, None]
        hypergeometric = np.exp(
            _compute_log_binomial(class_size, overlaps)
            + _compute_log_binomial(total - class_size, cluster_sizes - overlaps)
            - _compute_log_binomial(total, cluster_sizes)
        )
        information = xlogy(overlaps / total, total * overlaps / (class_size * cluster_sizes))
        expected_information[1:] += repeats * (hypergeometric * information).sum(axis=1)
    return entr(counts / total), expected_information


def _compute_log_binomial(n: Any, k: Any) -> Any:
    """Minus infinity where `k` is outside 0 to `n`."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def find_most_violating(
    distances: NDArray[Any], labels: NDArray[np.int64], gamma: float, adjusted: bool = True
) -> tuple[NDArray[np.int64], float]:
    """From the nearest prototypes, greedily reassign one point while `F(a) - gamma * AMI` increases.

    Takes `[N, W]` distances and `[N]` labels, and returns the `[N]` assignment and its AMI, or its NMI if not
    `adjusted`. AMI is a ratio of sums over counts, and a move changes four counts, so all moves are scored at once
    from tables.
    """
    ways = distances.shape[1]
    assignment = distances.argmin(axis=1)
    contingency = np.bincount(labels * ways + assignment, minlength=ways * ways).reshape(ways, ways)
    sizes, class_sizes = contingency.sum(axis=0), contingency.sum(axis=1)
    entropy, expected = _compute_count_tables(tuple(sorted(class_sizes.tolist())))
    expected = expected * adjusted
    label_entropy = entropy[class_sizes].sum()

    def compute_ami(assignment_entropy: Any, joint_entropy: Any, expected_information: Any) -> Any:
        numerator = label_entropy + assignment_entropy - joint_entropy - expected_information
        denominator = (label_entropy + assignment_entropy) / 2 - expected_information
        return np.where(denominator > 1e-12, numerator / np.maximum(denominator, 1e-12), 1.0)  # else they are equal

    def compute_delta(table: Floats, decremented: NDArray[np.int64], incremented: NDArray[np.int64]) -> Any:
        return table[decremented - 1] - table[decremented] + table[incremented + 1] - table[incremented]

    # AMI spans at most 2, so a move that adds more than 2 * gamma of distance cannot increase the objective.
    near_points, near_prototypes = np.nonzero(distances - distances.min(axis=1, keepdims=True) < 2 * gamma)
    while True:
        sums = entropy[sizes].sum(), entropy[contingency].sum(), expected[sizes].sum()
        current_ami = float(compute_ami(*sums))
        is_move = near_prototypes != assignment[near_points]
        if not is_move.any():
            return assignment, current_ami
        points, targets = near_points[is_move], near_prototypes[is_move]
        sources, point_labels = assignment[points], labels[points]
        moved_ami = compute_ami(
            sums[0] + compute_delta(entropy, sizes[sources], sizes[targets]),
            sums[1] + compute_delta(entropy, contingency[point_labels, sources], contingency[point_labels, targets]),
            sums[2] + compute_delta(expected, sizes[sources], sizes[targets]),
        )
        gains = gamma * (current_ami - moved_ami) - (distances[points, targets] - distances[points, sources])
        if gains[best := gains.argmax()] <= 1e-9 * gamma:
            return assignment, current_ami
        for prototype, increment in ((sources[best], -1), (targets[best], 1)):
            sizes[prototype] += increment
            contingency[point_labels[best], prototype] += increment
        assignment[points[best]] = targets[best]
