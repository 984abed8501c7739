import math

import torch
from torch import Tensor

from fslkit import Draw, option
from fslkit_plugins.augmentations.warping import Warp, apply_affine


class Affine(Warp):
    """A random rotation, shear, zoom and shift."""

    capturable = True
    degrees: float = option(15.0, "The largest rotation either way.", at_least=0, at_most=180)
    shear: float = option(0.2, "The largest slant, as a slope.", at_least=0)
    zoom: float = option(0.2, "The largest change of scale, drawn for each axis.", at_least=0, at_most=0.9)
    shift: float = option(0.08, "The largest translation, as a fraction of the side.", at_least=0, at_most=1)

    def forward(self, images: Tensor, draw: Draw) -> Tensor:
        angle = draw.uniform(-1, 1) * math.radians(self.degrees)
        shear = draw.uniform(-self.shear, self.shear)
        cos, sin = angle.cos(), angle.sin()
        aspect = images.shape[2] / images.shape[3]  # keeps a rotation rigid on a non-square image
        entries = [cos, (shear * cos - sin) * aspect, sin / aspect, shear * sin + cos]
        zoom = draw.uniform(1 - self.zoom, 1 + self.zoom, 1, 2)
        matrices = torch.stack(entries, dim=1).view(-1, 2, 2) * zoom
        return apply_affine(images, matrices, 2 * draw.uniform(-self.shift, self.shift, 2), images.shape[2:])
