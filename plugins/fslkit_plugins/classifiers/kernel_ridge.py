"""Zero-shot classification by kernel ridge regression from attributes to class means."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslkit import Classifier, Shapes, Support, option, squared_distances
from fslkit_plugins.classifiers.batching import split_rows
from fslkit_plugins.classifiers.power import apply_signed_power
from fslkit_plugins.classifiers.transport import balance_logits

_SINKHORN_STEPS = 20


class KernelRidge(Classifier):
    """Whitens features within classes, and predicts a class's mean from its attributes with a Gaussian kernel."""

    zero_shot = True
    shrinkage: float = option(4.0, "Added to the within-class variances, in units of their mean.", above=0)
    attribute_power: float = option(
        0.7, "Raise attributes to this power, which gives small values more weight.", above=0
    )
    bandwidth: float = option(2.5, "In units of the mean squared distance between classes' attributes.", above=0)
    penalty: float = option(0.03, "The L2 penalty of the ridge regression.", above=0)
    scale: float = option(30.0, "Multiplies the cosines to give logits.", above=0)
    refine: int = option(
        0,
        "Updates of the prototypes from the queries. Above 0, it is transductive and assumes balanced classes.",
        at_least=0,
        at_most=100_000,
    )

    @property
    def transductive(self) -> bool:
        return self.refine > 0

    def build(self, shapes: Shapes) -> None:
        self.centre, self.whitening = nn.Buffer(torch.zeros(shapes.features)), nn.Buffer(torch.eye(shapes.features))
        self.seen: Tensor = nn.Buffer(torch.zeros(1, shapes.attributes))
        self.width = nn.Buffer(torch.ones(()))
        self.duals = nn.Buffer(torch.zeros(1, shapes.features))

    def fit(self, features: Tensor, labels: Tensor, attributes: Tensor | None) -> None:
        assert attributes is not None
        classes, labels = labels.unique(return_inverse=True)

        def compute_means(points: Tensor) -> Tensor:
            return Support(points[None], labels[None], len(classes)).means()[0]

        points = functional.normalize(features)
        residuals = (points - compute_means(points)[labels]).cpu().double()
        variances, directions = torch.linalg.eigh(residuals.T @ residuals)
        self.centre.copy_(points.mean(dim=0))
        self.whitening.copy_(directions * (variances / variances.mean().clamp_min(1e-12) + self.shrinkage).rsqrt())
        self.seen = self._normalise_attributes(attributes[classes])
        self.width.copy_(self.bandwidth * squared_distances(self.seen, self.seen).mean().clamp_min(1e-12))
        kernel = self._compute_kernel(self.seen) + self.penalty * torch.eye(len(classes), device=features.device)
        self.duals = torch.linalg.solve(kernel, functional.normalize(compute_means(self.project(features))))

    def _normalise_attributes(self, attributes: Tensor) -> Tensor:
        return functional.normalize(apply_signed_power(attributes, self.attribute_power), dim=-1)

    def _compute_kernel(self, class_vectors: Tensor) -> Tensor:
        return (-squared_distances(class_vectors, self.seen) / self.width).exp()

    def project(self, features: Tensor) -> Tensor:
        return functional.normalize((functional.normalize(features) - self.centre) @ self.whitening)

    def represent(self, support: Support) -> Tensor:
        assert support.attributes is not None
        class_vectors = self._normalise_attributes(support.attributes)
        means = [
            self._compute_kernel(class_vectors[:, rows]) @ self.duals
            for rows in split_rows(support.ways, len(self.seen))
        ]
        return functional.normalize(torch.cat(means, dim=1), dim=-1)

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        logits = self.scale * queries @ prototypes.mT
        for _ in range(self.refine):
            query_means = functional.normalize(
                balance_logits(logits, _SINKHORN_STEPS).softmax(dim=-1).mT @ queries, dim=-1
            )
            logits = self.scale * queries @ functional.normalize(prototypes + query_means, dim=-1).mT
        return balance_logits(logits, _SINKHORN_STEPS) if self.refine else logits
