import math

import torch
from torch import Tensor

from fslkit import Draw, option
from fslkit_plugins.augmentations.warping import Warp, apply_affine


class Crop(Warp):
    """A random part of the image, enlarged to fill it."""

    capturable = True
    area: float = option(0.5, "The smallest fraction of the area to keep.", above=0, at_most=1)
    stretch: float = option(4 / 3, "The largest factor by which the aspect ratio changes.", at_least=1)

    def forward(self, images: Tensor, draw: Draw) -> Tensor:
        return self.forward_at_size(images, draw, (images.shape[2], images.shape[3]))

    def forward_at_size(self, images: Tensor, draw: Draw, size: tuple[int, int]) -> Tensor:
        area = draw.uniform(self.area, 1)
        ratio = (draw.uniform(-1, 1) * math.log(self.stretch)).exp()
        sides = torch.stack([area * ratio, area / ratio], dim=1).sqrt().clamp_max(1)
        return apply_affine(images, torch.diag_embed(sides), draw.uniform(-1, 1, 2) * (1 - sides), size)
