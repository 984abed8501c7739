"""Fits the predictors of `nearest` in closed form. Shapes: E episodes, W ways, S support, K directions, D features."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fslkit import Support, squared_distances
from fslkit_plugins.classifiers.nearest_predictors import NearestDetector, NearestPredictor

_LOGIT_SCALE = 8.5
"""The inverse temperature wherever there are no held-out examples to calibrate on."""
_PRIOR_EXAMPLE_COUNT = 7
"""A class's spread is estimated as if it also had this many examples with the pooled variance."""
_MAX_SAMPLED_QUERIES = 16


class NearestSettings(NamedTuple):
    by_example: bool
    cosine: bool
    shrinkage: float


class NearestFitter:
    """Predictors for one support share the eigendecomposition of its within-class covariance."""

    def __init__(self, support: Support) -> None:
        self._support, self._sizes = support, support.count_examples().round()
        self._weights = support.features.new_ones(support.labels.shape) if support.weights is None else support.weights
        self._decompositions: dict[bool, tuple[Tensor, Tensor, Tensor]] = {}

    def fit_predictor(self, settings: NearestSettings) -> NearestPredictor:
        predictor = NearestPredictor(**self._fit_whitening(settings))
        self._fit_anchors(predictor, settings)
        return predictor

    def fit_detector(self, settings: NearestSettings, exponent: float) -> NearestDetector:
        """The squared distance to a mean of `n` examples is on average `1 + 1 / n` times that to the true mean."""
        detector = NearestDetector(**self._fit_whitening(settings), exponent=self._sizes.new_full((), exponent))
        self._fit_anchors(detector, settings)
        factors = 1 + 1 / self._sizes
        if detector.anchors.shape[1] != self._support.ways:
            episodes = zip(detector.anchors.cpu(), self._support.labels.cpu(), self._sizes.cpu().long(), strict=True)
            factors = torch.stack([_measure_size_factors(*episode) for episode in episodes]).to(factors)
        detector.offsets = torch.zeros_like(detector.offsets)
        detector.register_buffer("size_factors", factors)
        return detector

    def _fit_whitening(self, settings: NearestSettings) -> dict[str, Tensor]:
        _, cosine, shrinkage = settings
        if cosine not in self._decompositions:
            self._decompositions[cosine] = self._decompose_covariance(cosine)
        centre, basis, variances = self._decompositions[cosine]
        directions = slice(None if shrinkage else 0)
        return {
            "cosine": centre.new_full((), cosine, dtype=torch.bool),
            "scale": centre.new_full((), _LOGIT_SCALE),
            "centre": centre,
            "basis": basis[:, directions],
            "cuts": 1 - (shrinkage / (variances[:, directions] + shrinkage)).sqrt(),
            "gain": centre.new_ones(len(centre)),
        }

    def _fit_anchors(self, predictor: NearestPredictor, settings: NearestSettings) -> None:
        labels, sizes = self._support.labels, self._sizes
        points = predictor.embed(self._support.features)
        if not settings.cosine:  # so that a temperature fitted on a subset of the examples suits all of them
            predictor.gain = 1 / self._compute_means(points).square().sum(dim=2).mean(dim=1).clamp_min(1e-24).sqrt()
            points = points * predictor.gain[:, None, None]
        if settings.by_example and labels.shape[1] > self._support.ways:
            anchors, owners, offsets, spreads = points, labels, torch.zeros_like(self._weights), torch.ones_like(sizes)
        else:
            anchors = self._compute_means(points)
            owners = torch.arange(self._support.ways, device=labels.device).expand_as(sizes)
            scatter = sizes * self._compute_means(self._subtract_means(points, anchors).square()).sum(dim=2)
            degrees_of_freedom = (sizes - 1).sum(dim=1, keepdim=True)
            variance = (scatter.sum(dim=1, keepdim=True) / degrees_of_freedom.clamp_min(1)).clamp_min(1e-12)
            # The noise in a mean of few examples makes its class seem farther than it is.
            offsets = (variance / sizes).where(degrees_of_freedom > 0, 0)
            spreads = (scatter / variance + _PRIOR_EXAMPLE_COUNT) / (sizes - 1 + _PRIOR_EXAMPLE_COUNT)
            spreads = spreads.where(degrees_of_freedom > 0, 1)
        for name, tensor in {"anchors": anchors, "owners": owners, "offsets": offsets, "spreads": spreads}.items():
            predictor.register_buffer(name, tensor)

    def _decompose_covariance(self, cosine: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The `[E, D]` centre, the `[E, K, D]` directions, and their `[E, K]` variances relative to the mean one."""
        points = functional.normalize(self._support.features, dim=-1) if cosine else self._support.features
        means = self._compute_means(points)
        # The gradient of a decomposition with repeated eigenvalues is not finite.
        residuals = (self._subtract_means(points, means) * self._weights.sqrt()[..., None]).detach().cpu()
        if residuals.shape[1] > residuals.shape[2]:
            variances, eigenvectors = torch.linalg.eigh(residuals.double().mT @ residuals.double())
            directions = eigenvectors.mT
        else:
            _, singular_values, directions = torch.linalg.svd(residuals, full_matrices=False)
            variances = singular_values.square()
        is_nonzero = variances > 1e-6 * variances.amax(dim=1, keepdim=True)
        mean_variance = (variances * is_nonzero).sum(dim=1, keepdim=True) / is_nonzero.sum(dim=1, keepdim=True)
        relative_variances, is_used = (variances / mean_variance).where(is_nonzero, 0), is_nonzero.any(dim=0)
        return means.mean(dim=1), directions[:, is_used].to(points), relative_variances[:, is_used].to(points)

    def _compute_means(self, points: Tensor) -> Tensor:
        """`[E, S, D]` to `[E, W, D]`. Unlike `Support.means`, it is exact for a class of one example."""
        sums = points.new_zeros(*self._sizes.shape, points.shape[2])
        sums.scatter_add_(1, self._support.labels[..., None].expand_as(points), points * self._weights[..., None])
        return sums / self._sizes[..., None]

    def _subtract_means(self, points: Tensor, means: Tensor) -> Tensor:
        return points - means.gather(1, self._support.labels[..., None].expand_as(points))


def _measure_size_factors(points: Tensor, labels: Tensor, sizes: Tensor) -> Tensor:
    """`[W]`: the mean squared distance to the nearest of a class's examples, relative to that in a class of one."""
    rng = np.random.default_rng(0)
    before, after = points.new_zeros(2, int(labels.bincount().max()), dtype=torch.float64)
    for rows in labels.argsort(stable=True).split(labels.bincount().tolist()):
        rows = rows[rng.permutation(len(rows))]
        if len(rows) < 3:
            continue
        distances = squared_distances(points[rows[:_MAX_SAMPLED_QUERIES]], points[rows])
        indices = torch.arange(len(rows), device=points.device)
        columns = (indices[: len(distances), None] + indices[1:]) % len(rows)
        nearest = distances.gather(1, columns).cummin(dim=1).values.sum(dim=0)
        before[1 : len(nearest)] += nearest[:-1]
        after[1 : len(nearest)] += nearest[1:]
    return torch.where(after > 0, after / before, 1).cumprod(dim=0)[sizes - 1]
