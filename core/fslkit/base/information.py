"""Normalised and adjusted mutual information (Vinh et al., 2010) between two labellings, in nats.

The results equal scikit-learn's, which takes seconds on thousands of clusters. The expected mutual information depends
only on cluster sizes, so here it is computed once per distinct size.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


class Agreement(NamedTuple):
    nmi: float
    ami: float
    """Both are normalised by the arithmetic mean of the two entropies."""


def compute_agreement(true_labels: Counts, predicted_labels: Counts) -> Agreement:
    """For two `[N]` labellings with values of 0 or more."""
    joint_labels = true_labels * (predicted_labels.max() + 1) + predicted_labels
    counts = [np.unique(each, return_counts=True)[1] for each in (true_labels, predicted_labels, joint_labels)]
    total = len(true_labels)
    true_entropy, predicted_entropy, joint_entropy = (
        float((each / total * np.log(total / each)).sum()) for each in counts
    )
    information, mean_entropy = true_entropy + predicted_entropy - joint_entropy, (true_entropy + predicted_entropy) / 2

    def normalise_information(baseline: float) -> float:
        """The denominator vanishes only if the labellings are identical."""
        return (information - baseline) / (mean_entropy - baseline) if mean_entropy - baseline > 1e-12 else 1.0

    return Agreement(normalise_information(0), normalise_information(_compute_expected_mi(counts[0], counts[1])))


def _compute_expected_mi(class_sizes: Counts, cluster_sizes: Counts) -> float:
    """The mean mutual information over random labellings with these sizes, whose overlaps are hypergeometric."""
    total = int(class_sizes.sum())
    log_factorial = np.concatenate([[0], np.log(np.arange(1, total + 1)).cumsum()])

    def compute_log_binomial(n: Any, k: Any) -> Any:
        return log_factorial[n] - log_factorial[k] - log_factorial[n - k]

    sizes, size_indices = np.unique(cluster_sizes, return_inverse=True)
    expected = np.zeros(len(sizes))
    for class_size, repeats in zip(*np.unique(class_sizes, return_counts=True), strict=True):
        candidates = np.arange(1, min(class_size, sizes[-1]) + 1)
        rows, columns = np.nonzero((candidates <= sizes[:, None]) & (sizes[:, None] - candidates <= total - class_size))
        cluster_size, overlap = sizes[rows], candidates[columns]
        probability = np.exp(
            compute_log_binomial(class_size, overlap)
            + compute_log_binomial(total - class_size, cluster_size - overlap)
            - compute_log_binomial(total, cluster_size)
        )
        information = overlap / total * np.log(total * overlap / (class_size * cluster_size))
        expected += repeats * np.bincount(rows, probability * information, len(sizes))
    return float(expected[size_indices].sum())
