"""An accuracy with its interval."""

import math
from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

AT_CHANCE_MESSAGE = "Accuracy is no better than chance. Check the labels, the loss and train.learning_rate."
_NORMAL_QUANTILE = 1.96
_FLOAT32_TOLERANCE = 1e-6
"""Accuracies are computed and stored in float32, where 1/5 is 0.2000000030."""


@attrs.frozen(kw_only=True)
class Result:
    split: str
    ways: int
    shots: int
    """0 is zero-shot."""
    accuracy: float
    """From 0 to 1: the mean over episodes or, if there is only one, over its classes."""
    ci95: float
    """Half the width of the 95% interval for that mean."""
    episodes: int
    transductive: bool
    measure: str = "accuracy"
    """The metric that `accuracy` holds. Others are "seen", "unseen", "harmonic mean" or "AMI"."""
    seen_classes: bool = False
    """Whether the model was trained on classes that were scored, outside generalised zero-shot."""
    episode_ci95: float | None = None
    """Set where `ci95` also covers the random choice of classes: the half-width for these classes alone."""
    constant_predictions: bool = False
    """Whether in every episode all the queries got the same label, as from a collapsed network."""

    @property
    def qualifiers(self) -> list[str]:
        """What must be displayed beside the accuracy, since it cannot be compared with a plain one."""
        return ["transductive"] * self.transductive + ["seen classes"] * self.seen_classes

    @property
    def task(self) -> str:
        return f"{self.ways}-way {self.shots}-shot" + f" ({self.measure})" * (self.measure != "accuracy")

    @property
    def at_chance(self) -> bool:
        """Whether the interval for these classes includes chance accuracy, or the predictions are constant."""
        chance = {"accuracy": 1 / self.ways, "harmonic mean": 1 / self.ways, "AMI": 0}.get(self.measure)
        lower_bound = self.accuracy - (self.ci95 if self.episode_ci95 is None else self.episode_ci95)
        return self.constant_predictions or (chance is not None and lower_bound <= chance + _FLOAT32_TOLERANCE)

    @property
    def formatted_accuracy(self) -> str:
        """`accuracy` ± `ci95`, in percent."""
        return f"{100 * self.accuracy:.2f} ± {100 * self.ci95:.2f}"

    def with_class_interval(self, half_width: float, image_count: int) -> Self:
        """This result with `ci95` covering the choice of classes, given Student's `half_width` over the classes.

        Per-class values hold the noise of the episodes too, so the two intervals are not added. Classes with no
        errors have no spread, so it is also at least the binomial interval for their `image_count` images.
        """
        binomial = _compute_wilson_half_width(min(max(self.accuracy, 0), 1), _NORMAL_QUANTILE**2 / image_count)
        ci95 = max(self.ci95, binomial, half_width * compute_skew_factor(self.accuracy, half_width))
        return attrs.evolve(self, ci95=ci95, episode_ci95=self.ci95)

    def __str__(self) -> str:
        return f"{self.task}: {self.formatted_accuracy}%" + f" ({', '.join(self.qualifiers)})" * bool(self.qualifiers)


def compute_half_interval(scores: NDArray[np.float64]) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(len(scores) - 1, 0.975) * scores.std(ddof=1) / math.sqrt(len(scores)))


def compute_skew_factor(mean: float, half_width: float) -> float:
    """The factor, at least 1, that widens `mean` ± `half_width` to hold Wilson's interval for a proportion.

    A few confusable classes cause most errors. A draw that lacks them has both a high mean and a low variance.
    """
    if not 0 < mean < 1 or not half_width:
        return 1.0
    return max(1.0, _compute_wilson_half_width(mean, half_width**2 / (mean * (1 - mean))) / half_width)


def _compute_wilson_half_width(mean: float, ratio: float) -> float:
    """The longer side of Wilson's interval. `ratio` is the squared quantile divided by the effective sample size."""
    return (ratio * abs(mean - 0.5) + math.sqrt(ratio * mean * (1 - mean) + ratio**2 / 4)) / (1 + ratio)
