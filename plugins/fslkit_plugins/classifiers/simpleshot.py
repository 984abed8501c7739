"""SimpleShot (Wang et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslkit import Classifier, Shapes, Support
from fslkit_plugins.classifiers.normalisation import compute_cosines


class SimpleShot(Classifier):
    """Wang et al. (2019): centre on the training features, scale to unit length, and take the closest mean in angle."""

    def build(self, shapes: Shapes) -> None:
        self.centre = nn.Buffer(torch.zeros(shapes.features))

    def fit(self, features: Tensor, labels: Tensor, attributes: Tensor | None) -> None:
        self.centre.copy_(features.mean(dim=0))

    def project(self, features: Tensor) -> Tensor:
        return functional.normalize(features - self.centre)

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        return compute_cosines(queries, prototypes)
