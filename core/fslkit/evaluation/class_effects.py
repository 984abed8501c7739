"""Jackknife pseudo-values of an episodic score, one per class, for an interval that covers the choice of classes.

The score is a U-statistic of the classes (Hoeffding, 1948). A class affects it through its own queries, and through the
queries of other classes that it attracts. Both are measured inside each episode, so `ways` may equal the class count.
"""

import numpy as np
from numpy.typing import NDArray

from fslkit.base.array_types import Indices

Floats = NDArray[np.float64]


class ClassEffects:
    """Accumulates, over episodes, each class's contribution to the mean score."""

    def __init__(self, class_count: int) -> None:
        self._sums = np.zeros((4, class_count))

    def add_predictions(
        self, classes: Indices, labels: Indices, predicted: Indices, runner_up: NDArray[np.bool_], *, per_class: bool
    ) -> None:
        """Add E episodes. `classes` is `[E, W]`; `labels`, `predicted` and `runner_up` are `[E, Q]`.

        `runner_up` marks the queries whose true class ranked second. With `per_class`, an episode's score is the mean
        over its classes instead of over its queries.
        """
        offsets = np.arange(len(classes))[:, None] * classes.shape[1]

        def sum_by_class(indices: Indices, values: Floats) -> Floats:
            return np.bincount((indices + offsets).ravel(), values.ravel(), classes.size).astype(np.float64)

        weights = np.ones(labels.shape)
        if per_class:
            weights /= sum_by_class(labels, weights)[labels + offsets]
        weights /= weights.sum(axis=1, keepdims=True)
        own_scores = sum_by_class(labels, weights * (predicted == labels))
        attracted_errors = sum_by_class(predicted, weights * (runner_up & (predicted != labels)))
        self._add_terms(classes, sum_by_class(labels, weights), own_scores, -attracted_errors)

    def add_clustering(self, labels: Indices, clusters: Indices, ami: float) -> None:
        """Add one clustered episode: each image's class index in `labels`, and its cluster index in `clusters`."""
        classes, labels = np.unique(labels, return_inverse=True)
        ways = len(classes)
        if ways > 2:
            errors, remaining_errors = _compute_deleted_nmi_errors(labels, clusters)
            deviations = (remaining_errors - remaining_errors.mean()) * (1 - ami) / max(errors, 1e-12)
            effects = deviations * (ways - 1) / ways
        else:  # one class alone has no NMI, so each class is credited with the whole score
            effects = np.full(ways, ami / 2)
        self._add_terms(classes, np.full(ways, 1 / ways), np.full(ways, ami / ways), effects)

    def compute_pseudo_values(self) -> Floats:
        """Return one pseudo-value per sampled class. Their mean and standard error are those of the score."""
        counts, weights, own_scores, effects = self._sums[:, self._sums[0] > 0]
        mean = own_scores.sum() / weights.sum()
        influences = own_scores - mean * weights + effects - effects.sum() * counts / counts.sum()
        values: Floats = mean + len(counts) * influences / weights.sum()
        return values

    def _add_terms(self, classes: Indices, weights: Floats, own_scores: Floats, effects: Floats) -> None:
        for sums, values in zip(self._sums, (np.ones_like(weights), weights, own_scores, effects), strict=True):
            np.add.at(sums, classes.ravel(), values)


def _compute_deleted_nmi_errors(labels: Indices, clusters: Indices) -> tuple[float, Floats]:
    """Return 1 - NMI over all images, and `[W]` values with one class deleted.

    NMI is used because, unlike AMI, it can be updated in closed form.
    """
    from scipy.special import xlogy

    (rows, columns), cell_counts = np.unique([labels, clusters], axis=1, return_counts=True)
    class_sizes, cluster_sizes = np.bincount(labels), np.bincount(clusters)
    sizes = cluster_sizes[columns]
    totals = len(labels) - np.append(0, class_sizes)

    def compute_entropies(counts: Indices, removed: Floats) -> Floats:
        entropies: Floats = np.log(totals) - (xlogy(counts, counts).sum() - np.append(0, removed)) / totals
        return entropies

    marginals = compute_entropies(class_sizes, xlogy(class_sizes, class_sizes)) + compute_entropies(
        cluster_sizes,
        np.bincount(rows, xlogy(sizes, sizes) - xlogy(sizes - cell_counts, sizes - cell_counts)).astype(np.float64),
    )
    joint = compute_entropies(cell_counts, np.bincount(rows, xlogy(cell_counts, cell_counts)).astype(np.float64))
    errors = 2 * joint / marginals - 1
    return float(errors[0]), errors[1:]
