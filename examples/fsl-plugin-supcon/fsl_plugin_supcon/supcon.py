"""Supervised contrastive learning (Khosla et al., 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import fslkit


class SupCon(fslkit.Loss):
    """Khosla et al. (2020), Eq. 2: the mean, over an image's positives, of their log-probability among all others."""

    capturable = True
    temperature: float = fslkit.option(0.1, "Divides the cosines.", above=0)
    head: int = fslkit.option(128, "Units of the projection head's two layers. 0 has no head.", at_least=0)

    def build(self, shapes: fslkit.Shapes) -> None:
        self.project = nn.Sequential()
        if self.head:
            self.project.extend([nn.Linear(shapes.features, self.head), nn.ReLU(), nn.Linear(self.head, self.head)])

    def forward(self, step: fslkit.Step) -> Tensor:
        if len(step.labels) < 2 * step.support.ways:
            raise fslkit.FslError("supcon needs two images a class. Raise sampler.shots or sampler.queries.")
        points = functional.normalize(self.project(step.embeddings))
        diagonal = torch.eye(len(points), dtype=torch.bool, device=points.device)
        logits = points @ points.T / self.temperature
        log_probabilities = logits.masked_fill(diagonal, -torch.inf).log_softmax(dim=1)
        positive = (step.labels[:, None] == step.labels) & ~diagonal
        return -(log_probabilities.where(positive, 0).sum(dim=1) / positive.sum(dim=1).clamp_min(1)).mean()
