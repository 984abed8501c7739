import torch
from torch import Tensor
from torch.nn import functional

from fslkit import Draw, option
from fslkit_plugins.augmentations.warping import Warp, compute_pixel_centres, resample_images


class Elastic(Warp):
    """A smooth random warp (Simard et al., 2003), interpolated from the displacements of a few knots."""

    capturable = True
    strength: float = option(
        0.06, "The largest displacement of a knot, as a fraction of the side.", at_least=0, at_most=1
    )
    knots: int = option(4, "Knots along each side. More give a finer warp.", at_least=2, at_most=64)

    def forward(self, images: Tensor, draw: Draw) -> Tensor:
        displacements = 2 * draw.uniform(-self.strength, self.strength, 2, self.knots, self.knots)
        vertical, horizontal = (self._create_interpolation_matrix(side, images.device) for side in images.shape[2:])
        field = vertical.T @ (displacements @ horizontal)
        return resample_images(
            images, compute_pixel_centres(images.shape[2:], images.device) + field.permute(0, 2, 3, 1)
        )

    def _create_interpolation_matrix(self, side: int, device: torch.device) -> Tensor:
        """`[knots, side]`: bicubic interpolation along one axis as a matrix, which is far quicker to apply."""
        knots = torch.eye(self.knots, device=device)[None, None]
        matrix: Tensor = functional.interpolate(knots, (self.knots, side), mode="bicubic", align_corners=True)
        return matrix[0, 0]
