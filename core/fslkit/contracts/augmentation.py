"""The augmentation slot."""

from abc import abstractmethod

from torch import Tensor
from torch.nn import functional

from fslkit.contracts.component import Component
from fslkit.contracts.draw import Draw


class Augmentation(Component):
    @abstractmethod
    def forward(self, images: Tensor, draw: Draw) -> Tensor:
        """`[N, C, H, W]` from 0 to 1, to the same shape and range. Do not modify `images` in place."""

    def forward_at_size(self, images: Tensor, draw: Draw, size: tuple[int, int]) -> Tensor:
        """`forward`, with an output of `[N, C, *size]`. `train.image_size_schedule` calls it on the first augmentation.

        The default resizes first. An augmentation that resamples can override it to do both in one pass.
        """
        augmented: Tensor = self(resize_images(images, size), draw)
        return augmented

    def expected(self, images: Tensor) -> Tensor:
        """The deterministic effect of `forward` on every image, such as a blur. It is applied before scoring."""
        return images


def resize_images(images: Tensor, size: tuple[int, int]) -> Tensor:
    """`[N, C, H, W]` to `[N, C, *size]`, by antialiased bilinear interpolation."""
    if images.shape[2:] == size:
        return images
    resized: Tensor = functional.interpolate(images, size, mode="bilinear", antialias=True)
    return resized
