"""Scores held-out examples, and fits the temperature that turns logits into probabilities."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from fslkit.inference.candidates import FittedClassifier
from fslkit.inference.examples import Examples
from fslkit.inference.folds import Fold
from fslkit.inference.guards import check_finite_logits, probe_classifier

_MAX_KEPT_LOGITS = 256
"""For each held-out example. The remaining classes have negligible probability."""


class HeldOutScores(NamedTuple):
    """A candidate's logits for N examples that it was not fitted to."""

    rows: Tensor
    top_logits: Tensor
    """`[N, K]`, descending."""
    predicted: Tensor
    true_logits: Tensor
    """`[N]`: that of each example's own class."""
    weights: Tensor
    """`[N]`, with a mean of 1. They give every class the same total weight."""

    def compute_log_probabilities(self, scale: float) -> tuple[Tensor, Tensor]:
        """Of the top classes, and of each example's own."""
        normaliser = (scale * self.top_logits).logsumexp(dim=1)
        return scale * self.top_logits - normaliser[:, None], scale * self.true_logits - normaliser

    def compute_losses(self, scale: float) -> Tensor:
        """`[N]` cross-entropies, with Platt's label smoothing: a few correct examples do not prove certainty.

        The smoothing mass goes to the runner-up. Spread over all classes, one distant class would set the temperature.
        """
        top, true = self.compute_log_probabilities(scale)
        smoothing = 1 / (len(self.rows) + 2)
        return -self.weights * ((1 - smoothing) * true + smoothing * top[:, 1])

    def fit_scale(self) -> float:
        """The inverse temperature that minimises the mean loss."""
        initial = -math.log(max(float((self.top_logits[:, 0] - self.top_logits[:, -1]).mean()), 1e-12))
        result = minimize_scalar(
            lambda log_scale: float(self.compute_losses(math.exp(log_scale)).mean()),
            bounds=(initial - 5, initial + 7),
            options={"xatol": 1e-3},
        )
        return math.exp(result.x)


def score_held_out(classifiers: Iterable[FittedClassifier], examples: Examples, folds: Sequence[Fold]) -> HeldOutScores:
    """`classifiers` has one for each fold, fitted to its training rows."""
    batches = []
    for fitted, fold in zip(classifiers, folds, strict=True):
        if fold is folds[0]:
            probe_classifier(fitted, examples.features)
        for rows in fold.test_rows.split(fitted.batch_size):
            logits = check_finite_logits(fitted(examples.features[rows])).cpu().double()
            if (is_ruled_out := logits.isinf()).any():  # an infinite loss would leave no temperature to fit
                finite = logits[~is_ruled_out]
                logits[is_ruled_out] = 2 * finite.min() - finite.max() - 1
            top = logits.topk(min(_MAX_KEPT_LOGITS, examples.ways))
            batches.append((rows, top.values, top.indices[:, 0], logits.gather(1, examples.labels[rows, None])[:, 0]))
    rows, top_logits, predicted, true_logits = map(torch.cat, zip(*batches, strict=True))
    weights = 1 / examples.labels[rows].bincount()[examples.labels[rows]]
    return HeldOutScores(rows, top_logits, predicted, true_logits, weights / weights.mean())
