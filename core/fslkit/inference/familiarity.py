"""Fits the detector that scores familiarity, and the quantiles from which `--reject` takes its threshold."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from fslkit.inference.candidates import CandidateSource, FittedClassifier
from fslkit.inference.examples import Examples
from fslkit.inference.folds import CopyGroups, split_folds
from fslkit.inference.guards import probe_classifier
from fslkit.inference.outliers import find_outliers

_MIN_QUANTILE_COUNT = 999
_UNTRUSTED_COUNT = 2
"""The number of lowest held-out values that cannot pull a threshold down on their own."""
_MAX_TAIL_DEVIATION = 0.5
"""How far those may lie below the normal distribution that fits the rest of the lower half, in its deviations."""
_MIN_FULL_WEIGHT_SIZE = 10


class Familiarity(NamedTuple):
    detector: FittedClassifier
    quantiles: Tensor
    """`[M]`, ascending: the fraction `(i + 1) / (M + 1)` of known images has a familiarity below `quantiles[i]`."""
    held_out_count: int
    """The number of held-out examples behind `quantiles`."""
    is_inlier: Tensor
    """`[N]`, over the labelled examples: those that `detector` and `quantiles` were fitted to."""
    outlier_rows: Tensor = torch.empty(0, dtype=torch.int64)
    """The first row of each set of near-copies that is not an inlier. It is not stored."""

    def score(self, features: Tensor) -> Tensor:
        """`[N, D]` to `[N]`, low for images of no class."""
        return _score_in_batches(self.detector, features)


def _score_in_batches(detector: FittedClassifier, features: Tensor) -> Tensor:
    return torch.cat([detector.compute_familiarity(batch) for batch in features.split(detector.batch_size)])


def get_threshold(quantiles: Tensor, rate: float) -> float:
    """The familiarity below which the fraction `rate` of known images falls, or -inf if there are no `quantiles`."""
    if not len(quantiles):
        return -math.inf
    rank = math.floor(rate * (len(quantiles) + 1) + 1e-9)
    return float(quantiles[min(max(rank, 1), len(quantiles)) - 1])


def fit_familiarity(
    examples: Examples, copies: CopyGroups, is_excluded: Tensor, source: CandidateSource, candidate: str
) -> Familiarity:
    """Fit the detector of `candidate` to the examples that are not outliers, and cross-validate it on them."""
    first_rows, copy_ids = copies.get_first_rows(), copies.get_ids()
    outlier_rows = first_rows[find_outliers(examples.features[first_rows], examples.labels[first_rows])]
    is_inlier = ~torch.isin(copy_ids, copy_ids[outlier_rows])
    inliers = examples.select_rows(is_inlier)
    detector = source.fit_detector(inliers, candidate)
    probe_classifier(detector, examples.features, is_detector=True)

    inlier_copies = CopyGroups(inliers.labels, copies.groups[is_inlier].unique(return_inverse=True)[1])
    folds = split_folds(inlier_copies, is_excluded[is_inlier], zero_shot=source.is_zero_shot)
    values, labels = [], []
    for fold in folds:
        fold_detector = source.fit_detector(inliers.select_rows(fold.training_rows), candidate)
        values.append(_score_in_batches(fold_detector, inliers.features[fold.test_rows]).cpu())
        labels.append(inliers.labels[fold.test_rows])
    quantiles = estimate_quantiles(torch.cat(values), torch.cat(labels)) if folds else torch.empty(0)
    return Familiarity(detector, quantiles, sum(map(len, labels)), is_inlier, outlier_rows)


def estimate_quantiles(values: Tensor, labels: Tensor) -> Tensor:
    """`Familiarity.quantiles`, from the `[N]` held-out values. A large class counts no more than a median one."""
    counts = labels.bincount()
    weights = (max(_MIN_FULL_WEIGHT_SIZE, int(counts[counts > 0].median())) / counts[labels]).clamp_max(1).double()
    sorted_values, order = values.double().sort()
    weights = weights[order] / weights.mean()
    levels = ((weights.cumsum(dim=0) + (1 - weights) / 2) / (len(values) + 1)).numpy()
    points = sorted_values.numpy()
    body = slice(_UNTRUSTED_COUNT, max(len(values) // 2, _UNTRUSTED_COUNT + 4))
    if len(values) >= body.stop:
        deviation, mean = np.polyfit(ndtri(levels[body]), points[body], 1)
        bounds = mean + deviation * (ndtri(levels[:_UNTRUSTED_COUNT]) - _MAX_TAIL_DEVIATION)
        points[:_UNTRUSTED_COUNT] = points[:_UNTRUSTED_COUNT].clip(bounds).clip(None, points[_UNTRUSTED_COUNT])
    count = max(len(values), _MIN_QUANTILE_COUNT)
    return torch.from_numpy(np.interp(np.arange(1, count + 1) / (count + 1), levels, points)).float()
