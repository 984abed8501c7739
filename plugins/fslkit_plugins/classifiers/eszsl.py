"""ESZSL (Romera-Paredes and Torr, 2015)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslkit import Classifier, Shapes, Support, option


class Eszsl(Classifier):
    """Romera-Paredes and Torr (2015): a ridge regression of the labels on features times attributes.

    Features and attributes are scaled to unit length, so that the penalties suit any backbone and units.
    """

    zero_shot = True
    feature_penalty: float = option(1.0, "The paper's gamma.", above=0)
    attribute_penalty: float = option(0.1, "The paper's lambda.", above=0)

    def build(self, shapes: Shapes) -> None:
        self.map = nn.Buffer(torch.zeros(shapes.features, shapes.attributes))

    def fit(self, features: Tensor, labels: Tensor, attributes: Tensor | None) -> None:
        assert attributes is not None
        points, class_vectors = (functional.normalize(each).cpu().double() for each in (features, attributes))
        feature_gram = points.T @ points + self.feature_penalty * torch.eye(points.shape[1])
        attribute_gram = class_vectors.T @ class_vectors + self.attribute_penalty * torch.eye(class_vectors.shape[1])
        fitted = torch.linalg.solve(feature_gram, points.T @ class_vectors[labels.cpu()])
        self.map.copy_(torch.linalg.solve(attribute_gram, fitted, left=False))

    def project(self, features: Tensor) -> Tensor:
        return functional.normalize(features) @ self.map

    def represent(self, support: Support) -> Tensor:
        assert support.attributes is not None
        return functional.normalize(support.attributes, dim=-1)

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        return queries @ prototypes.mT
