"""Generalised zero-shot evaluation with calibrated stacking (Chao et al., 2016).

Queries are classified among seen and unseen classes together, with a bias subtracted from the seen classes' logits.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float64]


class GeneralisedScores(NamedTuple):
    """`[Q]` per-query statistics, which determine the accuracy at every seen-class bias."""

    labels: NDArray[np.int64]
    is_seen: NDArray[np.bool_]
    """Whether the query's class is a seen class."""
    is_correct: NDArray[np.bool_]
    """Whether the query's class has the highest logit within its own group, seen or unseen."""
    seen_margin: Floats
    """The highest seen logit minus the highest unseen logit."""

    @classmethod
    def from_logits(cls, logits: Tensor, labels: Tensor, seen_classes: Tensor) -> "GeneralisedScores":
        """`logits` is `[Q, W]`, `labels` is `[Q]`, and `seen_classes` is a `[W]` mask."""
        best_seen, best_unseen = (
            logits.masked_fill(mask, -torch.inf).max(dim=1) for mask in (~seen_classes, seen_classes)
        )
        is_seen = seen_classes[labels]
        is_correct = torch.where(is_seen, best_seen.indices, best_unseen.indices) == labels
        seen_margin = (best_seen.values - best_unseen.values).cpu().double()
        return cls(labels.cpu().numpy(), is_seen.cpu().numpy(), is_correct.cpu().numpy(), seen_margin.numpy())

    def find_best_bias(self) -> float:
        """Return the seen-class bias that maximises the harmonic mean.

        When the bias exceeds a query's `seen_margin`, its prediction moves from the seen group to the unseen group.
        """
        margins, margin_indices = np.unique(self.seen_margin, return_inverse=True)
        weights = self.is_correct / np.bincount(self.labels)[self.labels]
        seen, unseen = (
            np.append(0, np.bincount(margin_indices, weights * mask).cumsum()) / len(np.unique(self.labels[mask]))
            for mask in (self.is_seen, ~self.is_seen)
        )
        edges = np.concatenate([margins[:1] - 1, margins, margins[-1:] + 1])
        best_index = _compute_harmonic_mean(seen[-1] - seen, unseen).argmax()
        return float(edges[best_index : best_index + 2].mean())

    def compute_measures(self, seen_class_bias: float) -> dict[str, Floats]:
        """Return per-class values for each measure. Their mean is the result, and their variance sets its interval."""
        is_hit = self.is_correct & ((self.seen_margin > seen_class_bias) == self.is_seen)
        accuracies = []
        for mask in (self.is_seen, ~self.is_seen):
            classes = np.unique(self.labels[mask], return_inverse=True)[1]
            accuracies.append(np.bincount(classes, is_hit[mask]) / np.bincount(classes))
        means, class_count = [group.mean() for group in accuracies], sum(map(len, accuracies))
        # The delta method: a class's deviation is scaled by the harmonic mean's derivative for its group.
        derivatives = [2 * (other / max(sum(means), 1e-12)) ** 2 for other in reversed(means)]
        deviations = [
            derivative * class_count / len(group) * (group - group.mean())
            for derivative, group in zip(derivatives, accuracies, strict=True)
        ]
        return {
            "seen": accuracies[0],
            "unseen": accuracies[1],
            "harmonic mean": _compute_harmonic_mean(*means) + np.concatenate(deviations),
        }


def _compute_harmonic_mean(first: Any, second: Any) -> Any:
    return 2 * first * second / np.maximum(first + second, 1e-12)
