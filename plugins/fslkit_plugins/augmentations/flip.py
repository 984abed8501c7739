import torch
from torch import Tensor

from fslkit import Augmentation, Draw, option


class Flip(Augmentation):
    """Mirrors images from left to right."""

    capturable = True
    probability: float = option(0.5, "The probability for each image.", at_least=0, at_most=1)

    def forward(self, images: Tensor, draw: Draw) -> Tensor:
        return torch.where(draw.chance(self.probability, 1, 1, 1), images.flip(3), images)
