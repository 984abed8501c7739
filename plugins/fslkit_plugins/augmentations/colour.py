import torch
from torch import Tensor

from fslkit import Augmentation, Draw, option


class Colour(Augmentation):
    """Random brightness, contrast and saturation, in that order, and optionally greyscale."""

    capturable = True
    brightness: float = option(0.4, "Its factor is within this of 1.", at_least=0, at_most=1)
    contrast: float = option(0.4, "Its factor is within this of 1.", at_least=0, at_most=1)
    saturation: float = option(0.4, "Its factor is within this of 1.", at_least=0, at_most=1)
    grey: float = option(0.0, "The probability of conversion to greyscale.", at_least=0, at_most=1)

    def forward(self, images: Tensor, draw: Draw) -> Tensor:
        def draw_factor(spread: float) -> Tensor:
            return draw.uniform(1 - spread, 1 + spread, 1, 1, 1)

        images = (images * draw_factor(self.brightness)).clamp_(0, 1)
        mean_luma = _compute_luma(images).mean(dim=(2, 3), keepdim=True)
        images = torch.lerp(mean_luma, images, draw_factor(self.contrast)).clamp_(0, 1)
        saturation = draw_factor(self.saturation) * ~draw.chance(self.grey, 1, 1, 1)
        return torch.lerp(_compute_luma(images), images, saturation).clamp_(0, 1)


def _compute_luma(images: Tensor) -> Tensor:
    """`[N, 1, H, W]`, with the weights of ITU-R BT.601."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    luma: Tensor = 0.299 * red + 0.587 * green + 0.114 * blue
    return luma
