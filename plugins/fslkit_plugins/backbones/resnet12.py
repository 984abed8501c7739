"""The residual network of Oreshkin et al. (2018)."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from fslkit import option
from fslkit_plugins.backbones.scratch import ScratchBackbone


class ResNet12(ScratchBackbone):
    """Oreshkin et al. (2018): four residual blocks of three convolutions, each followed by 2 x 2 max pooling."""

    size: int = option(84, "The side of the input, in pixels.", at_least=16, at_most=1024, affects_weights=False)
    filters: tuple[int, int, int, int] = option(
        (64, 128, 256, 512), "Channels of each block.", at_least=1, at_most=4096
    )
    pooling: Literal["mean", "none"] = option(
        "mean", "Of the last map. none keeps where each feature is.", affects_weights=False
    )

    def create_blocks(self) -> list[nn.Module]:
        return list(map(ResidualBlock, (self.channels, *self.filters), self.filters))

    def forward(self, images: Tensor) -> Tensor:
        """`[N, channels, 1, 1]`, or the last map if `pooling` is none."""
        maps = super().forward(images)
        return functional.adaptive_avg_pool2d(maps, 1) if self.pooling == "mean" else maps

    def list_ignored_options(self, initialise: bool) -> dict[str, str]:
        if self.pooling == "none" and self.output != "auto":
            return {"pooling": f"output='{self.output}' overrides it. Remove one of the two options."}
        return {}


def _create_conv_norm(in_channels: int, out_channels: int, kernel_size: int) -> list[nn.Module]:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
    return [conv, nn.BatchNorm2d(out_channels)]


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            *_create_conv_norm(in_channels, out_channels, 3),
            nn.ReLU(inplace=True),
            *_create_conv_norm(out_channels, out_channels, 3),
            nn.ReLU(inplace=True),
            *_create_conv_norm(out_channels, out_channels, 3),
        )
        self.shortcut = nn.Sequential(*_create_conv_norm(in_channels, out_channels, 1))

    def forward(self, maps: Tensor) -> Tensor:
        return functional.max_pool2d(self.main(maps) + self.shortcut(maps), 2).relu()
