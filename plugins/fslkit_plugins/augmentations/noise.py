import math

from torch import Tensor

from fslkit import Augmentation, Draw, option


class Noise(Augmentation):
    """Adds Gaussian noise to every pixel."""

    capturable = True
    deviation: float = option(0.3, "Its standard deviation, where white is 1.", at_least=0)

    def forward(self, images: Tensor, draw: Draw) -> Tensor:
        normal = draw.uniform(-1, 1, *images.shape[1:]).erfinv().clamp(-5, 5) * math.sqrt(2)
        return (images + self.deviation * normal).clamp_(0, 1)
