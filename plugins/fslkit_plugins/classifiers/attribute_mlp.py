"""The zero-shot head of CDFS (Rahimpour and Qi)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslkit import Classifier, Shapes, Support, option
from fslkit_plugins.classifiers.power import apply_signed_power


class AttributeMlp(Classifier):
    """CDFS's zero-shot head: one MLP for image features, one for class attributes, and unit prototypes."""

    zero_shot = True
    capturable = True
    dimensions: int = option(1024, "The dimensions of the shared space.", at_least=1, at_most=65536)
    length: float | None = option(
        3.0, "Scale image embeddings to this length. The paper does not normalise them.", above=0
    )
    attribute_power: float = option(
        0.7, "Raise attributes to this power, which gives small values more weight.", above=0
    )
    image_hidden: int = option(0, "Hidden units of the image MLP. 0 makes it linear.", at_least=0, at_most=65536)
    attribute_hidden: int = option(
        0, "Hidden units of the attribute MLP. 0 makes it linear.", at_least=0, at_most=65536
    )
    dropout: float = option(0.0, "The fraction of attributes dropped in training.", at_least=0, at_most=0.99)

    def build(self, shapes: Shapes) -> None:
        self.image_map = self._build_mlp(shapes.features, self.image_hidden)
        self.attribute_map = self._build_mlp(shapes.attributes, self.attribute_hidden)
        self.centre, self.steps = nn.Buffer(torch.zeros(shapes.attributes)), nn.Buffer(torch.zeros(()))

    def _build_mlp(self, input_size: int, hidden: int) -> nn.Module:
        hidden_layers = [nn.Linear(input_size, hidden), nn.ReLU()] if hidden else []
        return nn.Sequential(*hidden_layers, nn.Linear(hidden or input_size, self.dimensions))

    def project(self, features: Tensor) -> Tensor:
        embeddings: Tensor = self.image_map(features)
        return embeddings if self.length is None else self.length * functional.normalize(embeddings)

    def represent(self, support: Support) -> Tensor:
        assert support.attributes is not None
        attributes = apply_signed_power(support.attributes, self.attribute_power)
        if self.training:  # the centre is the mean of the training classes, which is not discriminative
            self.centre.lerp_(attributes.mean(dim=(0, 1)), 1 / self.steps.add_(1))
        # Normalising removes the attributes' unit.
        attributes = functional.normalize(attributes - self.centre, dim=-1) * attributes.shape[-1] ** 0.5
        attributes = functional.dropout(attributes, self.dropout, self.training)
        return functional.normalize(self.attribute_map(attributes), dim=-1)
