"""Networks that the generative losses share."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from fslkit import FslError, ImageFormat, Loss, Shapes, option


class GenerativeLoss(Loss):
    filters: int = option(
        32, "Channels of the image generator's last layer. Earlier ones double.", at_least=1, at_most=4096
    )

    def create_generator(self, input_size: int, shapes: Shapes) -> nn.Module:
        """`[N, input_size]` to images from 0 to 1."""
        if shapes.image is None:
            raise FslError("A generative loss needs images, but the data set holds feature vectors. Use another loss.")
        return _Generator(input_size, shapes.image, self.filters)


class _Generator(nn.Module):
    """As in DCGAN (Radford et al., 2016): three doublings by transposed convolution, cropped to the image's size."""

    def __init__(self, input_size: int, image: ImageFormat, filters: int) -> None:
        super().__init__()
        self.size = (image.height, image.width)
        map_shape = (4 * filters, -(-image.height // 8), -(-image.width // 8))
        layers: list[nn.Module] = [
            nn.Linear(input_size, map_shape[0] * map_shape[1] * map_shape[2]),
            nn.Unflatten(1, map_shape),
        ]
        for in_channels, out_channels in pairwise((4 * filters, 2 * filters, filters, image.channels)):
            layers += [nn.BatchNorm2d(in_channels), nn.ReLU(), nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1)]
        self.layers = nn.Sequential(*layers)

    def forward(self, codes: Tensor) -> Tensor:
        images: Tensor = self.layers(codes)[:, :, : self.size[0], : self.size[1]]
        return images.sigmoid()


def compute_real_loss(logits: Tensor) -> Tensor:
    """The cross-entropy of a discriminator's logits against "real". For "fake", negate them."""
    return functional.softplus(-logits).mean()
