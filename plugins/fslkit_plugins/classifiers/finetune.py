"""Baseline++ (Chen et al., 2019)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fslkit import Classifier, Predictor, Support, option
from fslkit_plugins.classifiers.batching import split_rows
from fslkit_plugins.classifiers.normalisation import compute_cosines, compute_norms


class CosineTuner(Classifier):
    """Tunes a cosine classifier with Adam, starting from the class means."""

    steps: int = option(200, "Steps of Adam for each episode.", at_least=0, at_most=100_000)
    learning_rate: float = option(0.0001, "Adam's learning rate, for weights of unit length.", above=0)
    scale: float = option(10.0, "Multiplies the cosines to give logits.", above=0)

    def get_unused_options(self) -> dict[str, str]:
        return {} if self.steps else {"learning_rate": "steps above 0"}

    def project(self, features: Tensor) -> Tensor:
        return torch.nn.functional.normalize(features, dim=-1)

    def compute_loss(self, log_probabilities: Tensor, labels: Tensor) -> Tensor:
        """`[E]`, from the `[E, W, N]` log-probabilities of the points and the `[E, S]` labels of the first S."""
        return -log_probabilities.gather(1, labels[:, None]).mean(dim=(1, 2))

    def fit_weights(self, support: Support, prototypes: Tensor, points: Tensor) -> Tensor:
        """`[E, W, D]`, from `[E, N, D]` points that start with the support.

        Adam is elementwise, so one optimiser for all episodes equals one for each. Autograd gives the gradient of the
        cosines. The chain rule from there to the weights is written out, which saves most passes over `[E, W, D]`.
        """
        points, weights = self.project(points.detach()), prototypes.detach().clone()
        optimiser = torch.optim.Adam([weights], self.learning_rate, fused=True)
        # Only an inductive loss is a mean over rows, whose gradient can be accumulated in batches.
        batches = [slice(None)] if self.transductive else split_rows(points.shape[1], support.ways)
        for _ in range(self.steps):
            norms, weights.grad = compute_norms(weights), None
            for rows in batches:
                batch = points[:, rows]
                cosines = (weights @ batch.mT / norms).requires_grad_()
                with torch.enable_grad():
                    loss = self.compute_loss((self.scale * cosines).log_softmax(dim=1), support.labels[:, rows]).sum()
                    loss = loss * (batch.shape[1] / points.shape[1])
                product_gradient = torch.autograd.grad(loss, cosines)[0] / norms
                radial_gradient = (product_gradient * cosines.detach()).sum(dim=2, keepdim=True) / norms
                gradient = (product_gradient @ batch).addcmul_(weights, radial_gradient, value=-1)
                weights.grad = gradient if weights.grad is None else weights.grad.add_(gradient)
            optimiser.step()
        return weights.detach()


class _CosinePredictor(Predictor):
    weights: Tensor
    scale: Tensor

    def forward(self, queries: Tensor) -> Tensor:
        return self.scale * compute_cosines(queries, self.weights)


class Finetune(CosineTuner):
    """Baseline++ (Chen et al., 2019): Adam tunes a cosine classifier on the support, starting from the class means."""

    def build_predictor(self, support: Support) -> Predictor:
        weights = self.fit_weights(support, self.represent(support), support.features)
        return _CosinePredictor(weights=weights, scale=weights.new_full((), self.scale))

    def load_predictor(self, state: Mapping[str, Tensor]) -> Predictor:
        return _CosinePredictor(**state)
