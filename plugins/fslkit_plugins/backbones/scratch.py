"""The base class of the backbones that are trained from scratch."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from fslkit import ImageFormat, option
from fslkit_plugins.backbones.layered import LayeredBackbone


class ScratchBackbone(LayeredBackbone):
    capturable = True
    size: int = option(28, "The side of the input, in pixels.", at_least=16, at_most=1024, affects_weights=False)
    channels: Literal[1, 3] = option(3, "1 reads images as grey.")
    invert: bool = option(False, "Make white zero, so that padding looks like paper. For drawings.")
    orientations: Literal[1, 2, 8] = option(
        1,
        "To score an image, join its features to its mirror image's (2), or to those of all turns of both (8).",
        affects_weights=False,
    )

    @abstractmethod
    def create_blocks(self) -> list[nn.Module]:
        """Each maps `[N, C, H, W]` to another feature map, and is one layer of the named outputs."""

    def build(self, initialise: bool) -> ImageFormat:
        self.blocks = nn.Sequential(*self.create_blocks())
        mean, std = (1.0, -1.0) if self.invert else (0.5, 0.25)
        return ImageFormat(height=self.size, width=self.size, channels=self.channels, mean=(mean,), std=(std,))

    def forward(self, images: Tensor) -> Tensor:
        return self._join_orientations(self.blocks, images)

    def count_layers(self) -> int:
        return len(self.blocks)

    def compute_map(self, images: Tensor, layer_count: int) -> Tensor:
        return self._join_orientations(self.blocks[:layer_count], images)

    def _join_orientations(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """Along the channels. Training repeats one orientation, so features have the size and scale of scoring's."""
        maps = network(images)
        if self.orientations == 1:
            return maps
        others = [maps if self.training else network(_orient(images, each)) for each in range(1, self.orientations)]
        joined: Tensor = torch.cat([maps, *others], dim=1) / self.orientations**0.5
        return joined


def _orient(images: Tensor, orientation: int) -> Tensor:
    """An odd `orientation` is mirrored, and `orientation // 2` is the number of quarter turns."""
    rotated = (images.flip(3) if orientation % 2 else images).rot90(orientation // 2, (2, 3))
    return rotated.contiguous(memory_format=torch.channels_last)
