"""Whole-classification training, as in DeepCluster (Caron et al., 2018)."""

from torch import Tensor, nn
from torch.nn import functional

from fslkit import Classes, Loss, Shapes, Step


class AllClasses(Loss):
    """Cross-entropy among all of a round's classes, through a linear layer that is re-created each round.

    With k-means labels it is DeepCluster (Caron et al., 2018), and with true ones plain supervised training.
    """

    capturable = True

    def build(self, shapes: Shapes) -> None:
        self.feature_count = shapes.features

    def start_round(self, number: int, classes: Classes) -> None:
        self.head = nn.Linear(self.feature_count, len(classes))

    def forward(self, step: Step) -> Tensor:
        return functional.cross_entropy(self.head(step.embeddings), step.classes)
