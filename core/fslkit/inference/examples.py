"""The inputs of a fit. Shapes: N examples, W classes, D features, A attributes."""

from typing import NamedTuple

import torch
from torch import Tensor

from fslkit.data.labels import Label


class Examples(NamedTuple):
    features: Tensor
    """`[N, D]`, from the backbone."""
    labels: Tensor
    """`[N]` class indices, on the CPU."""
    ways: int
    weights: Tensor | None = None
    """`[N]`, on the CPU, as `Support.weights`. By default, 1."""

    def select_rows(self, rows: Tensor) -> "Examples":
        return Examples(self.features[rows], self.labels[rows], self.ways, self.get_weights()[rows])

    def get_weights(self) -> Tensor:
        return torch.ones(len(self.labels)) if self.weights is None else self.weights

    def get_class_sizes(self) -> Tensor:
        """`[W]`, on the CPU: the number of distinct examples in each class."""
        return self.labels.bincount(self.get_weights().double(), self.ways).round()


class ClassTable(NamedTuple):
    classes: list[Label]
    attributes: Tensor | None = None
    """`[W, A]`, scaled for the classifier."""
    biases: Tensor | None = None
    """`[W]`, subtracted from the logits. None unless the run was trained on some of the classes but not all."""
