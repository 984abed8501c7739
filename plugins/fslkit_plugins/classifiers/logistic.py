"""Logistic regression on frozen features, as in Tian et al. (2020)."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from fslkit import Predictor, Support, option
from fslkit_plugins.classifiers.batching import split_rows
from fslkit_plugins.classifiers.normalisation import NormalisingClassifier


class _LinearPredictor(Predictor):
    centre: Tensor
    weights: Tensor
    bias: Tensor

    def forward(self, queries: Tensor) -> Tensor:
        return (queries - self.centre) @ self.weights + self.bias


class Logistic(NormalisingClassifier):
    """Multinomial logistic regression on each episode's support, with scikit-learn's L2 penalty and a free bias."""

    c: float = option(10.0, "The inverse of the penalty's strength.", above=0)
    steps: int = option(
        100, "Steps of Nesterov's method. Features that are not normalised need more.", at_least=1, at_most=100_000
    )

    def build_predictor(self, support: Support) -> Predictor:
        centre, weights, bias = self._fit_weights(support)
        return _LinearPredictor(centre=centre, weights=weights, bias=bias)

    def load_predictor(self, state: Mapping[str, Tensor]) -> Predictor:
        return _LinearPredictor(**state)

    def _fit_weights(self, support: Support) -> tuple[Tensor, Tensor, Tensor]:
        """The `[E, 1, D]` mean of the support, `[E, D, W]` weights on centred features, and the `[E, 1, W]` bias."""
        centre = support.features.mean(dim=1, keepdim=True)
        points = support.features - centre
        row_count, feature_count = points.shape[1:]
        if row_count <= feature_count:  # the dual form, whose `[S, S]` kernel is no larger than the features
            kernel, targets = points @ points.mT, support.one_hot()

            def compute_dual_gradients(factors: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
                errors = (kernel @ factors + bias).softmax(dim=-1) - targets
                return errors, errors.mean(dim=1, keepdim=True)

            factors, bias = self._minimise_loss(compute_dual_gradients, kernel, support.ways)
            return centre, points.mT @ factors, bias

        def compute_primal_gradients(weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
            weight_gradient, bias_gradient = torch.zeros_like(weights), torch.zeros_like(bias)
            for rows in split_rows(row_count, support.ways):
                batch, labels = points[:, rows], support.labels[:, rows, None]
                probabilities = (batch @ weights + bias).softmax(dim=-1)
                errors = probabilities.scatter_add(2, labels, batch.new_full(labels.shape, -1))
                weight_gradient = weight_gradient + batch.mT @ errors
                bias_gradient = bias_gradient + errors.sum(dim=1, keepdim=True) / row_count
            return weight_gradient, bias_gradient

        return centre, *self._minimise_loss(compute_primal_gradients, points.mT @ points, support.ways)

    def _minimise_loss(
        self, compute_gradients: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], gram: Tensor, ways: int
    ) -> tuple[Tensor, Tensor]:
        """Nesterov's method on `[E, K, W]` coefficients and a bias. The `[E, K, K]` `gram` sets the step."""
        rate = 1 / (1 + self.c / 2 * torch.linalg.matrix_norm(gram)[:, None, None])
        coefficients = last_coefficients = gram.new_zeros(*gram.shape[:2], ways)
        bias = last_bias = torch.zeros_like(coefficients[:, :1])
        for step in range(self.steps):
            momentum = step / (step + 3)
            coefficients, last_coefficients = coefficients + momentum * (coefficients - last_coefficients), coefficients
            bias, last_bias = bias + momentum * (bias - last_bias), bias
            gradient, bias_gradient = compute_gradients(coefficients, bias)
            coefficients, bias = coefficients - rate * (self.c * gradient + coefficients), bias - 2 * bias_gradient
        return coefficients, bias
