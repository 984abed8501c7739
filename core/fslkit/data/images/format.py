"""The input format that a backbone expects."""

from typing import Literal

import attrs
import torch
from torch import Tensor

VIEW_COUNTS = {"centre": 1, "flips": 2, "ten_crops": 10}
PADDING_VALUE = 128
"""The value of every channel outside the image, with `fit="pad"`."""


@attrs.frozen(kw_only=True)
class ImageFormat:
    """How images are sized and normalised for a backbone.

    An image is stored at `stored_size`, augmented at that size, and then cropped to `height` x `width`.
    """

    height: int
    width: int
    channels: int = 3
    fit: Literal["crop", "stretch", "pad"] = "crop"
    """Whether an image of another shape is centre-cropped, stretched, or centred whole on a mid-grey canvas."""
    crop_share: float = 1.0
    """The fraction of each stored side that the backbone sees. `fit="pad"` always shows the whole frame."""
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    decoder_version: Literal[1, 2] = 2
    """Set by the engine from the recipe's `data_version`."""
    white_level: int | None = None
    """The sample value of a 16- or 32-bit image that is shown as white. Set by the engine from the data."""

    @property
    def stored_size(self) -> tuple[int, int]:
        if self.fit == "pad":
            return self.height, self.width
        return int(self.height / self.crop_share), int(self.width / self.crop_share)

    def view(self, images: Tensor, view: int = 0) -> Tensor:
        """Crop `[N, C, H, W]`. Views 0, 2, 4, 6 and 8 are the centre and corners; odd ones mirror them."""
        margin_y, margin_x = images.shape[2] - self.height, images.shape[3] - self.width
        corners = [(margin_y // 2, margin_x // 2), (0, 0), (0, margin_x), (margin_y, 0), (margin_y, margin_x)]
        top, left = corners[view // 2]
        crop = images[:, :, top : top + self.height, left : left + self.width]
        return crop.flip(3) if view % 2 else crop


def to_unit_range(pixels: Tensor) -> Tensor:
    """uint8 `[N, H, W, C]` to channels-last floats `[N, C, H, W]` from 0 to 1."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32).div_(255)
