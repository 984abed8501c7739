"""Confidence intervals and p-values for a `[seeds, episodes]` table, with both axes as crossed random effects."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

_MIN_P_VALUE = 1e-12


class Estimate(NamedTuple):
    """A mean, with the seed and episode components of its variance."""

    mean: float
    variance_components: list[tuple[float, int]]
    """`(variance, degrees of freedom)` pairs."""

    @classmethod
    def from_scores(cls, scores: NDArray[np.float64]) -> "Estimate":
        """Estimate the mean of `[seeds, episodes]` scores, by ANOVA with two crossed random effects.

        The variance of the seed means includes every component except the main effect of episodes.
        """
        seed_count, episode_count = scores.shape
        seed_means, episode_means, mean = scores.mean(axis=1), scores.mean(axis=0), float(scores.mean())
        if seed_count == 1:
            return cls(mean, [(episode_means.var(ddof=1) / episode_count, episode_count - 1)])
        residuals = scores - seed_means[:, None] - episode_means + mean
        residual_variance = np.square(residuals).sum() / ((seed_count - 1) * (episode_count - 1))
        episode_variance = max(0.0, episode_means.var(ddof=1) - residual_variance / seed_count)
        return cls(
            mean,
            [
                (seed_means.var(ddof=1) / seed_count, seed_count - 1),
                (episode_variance / episode_count, episode_count - 1),
            ],
        )

    def compute_half_width(self, alpha: float = 0.05) -> float:
        """Return the half-width of the `1 - alpha` confidence interval.

        Each component has its own Student's t quantile. Pooled degrees of freedom would under-cover with few seeds.
        """
        return math.sqrt(sum(variance * stdtrit(dof, alpha / 2) ** 2 for variance, dof in self.variance_components))

    def compute_p_value(self) -> float:
        """Return the two-sided p-value: the `alpha` at which the interval's bound is zero."""
        from scipy.optimize import brentq

        if self.mean == 0:
            return 1.0
        if self.compute_half_width(_MIN_P_VALUE) <= abs(self.mean):
            return _MIN_P_VALUE
        return math.exp(
            brentq(
                lambda log_alpha: self.compute_half_width(math.exp(log_alpha)) - abs(self.mean),
                math.log(_MIN_P_VALUE),
                0,
            )
        )


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm-adjusted `p_values`, which control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(p_value)) for p_value in adjusted]
