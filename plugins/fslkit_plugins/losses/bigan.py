"""Adversarial feature learning (Donahue et al., 2017)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fslkit import Shapes, Step, option
from fslkit_plugins.losses.generator import GenerativeLoss, compute_real_loss


class BiGan(GenerativeLoss):
    """Donahue et al. (2017). A discriminator tells (image, its code) from (generated image, the code behind it).

    The backbone with a linear layer is the encoder. The value is the loss that it shares with the generator, and
    the discriminator has an optimiser of its own.
    """

    code: int = option(32, "Dimensions of the code.", at_least=1, at_most=4096)
    discriminator_rate: float = option(0.0002, "The discriminator's learning rate.", above=0)

    def build(self, shapes: Shapes) -> None:
        # The modules' attribute names are checkpoint keys: `painter` is the generator, `judge` the discriminator.
        self.painter = self.create_generator(self.code, shapes)
        self.encode = nn.Sequential(nn.Linear(shapes.features, self.code), nn.BatchNorm1d(self.code, affine=False))
        assert shapes.image is not None
        self.judge = _Discriminator(shapes.image.channels, self.code, self.filters)
        self.optimiser = torch.optim.Adam(self.judge.parameters(), self.discriminator_rate, (0.5, 0.999))

    def optimisers(self) -> Sequence[torch.optim.Optimizer]:
        return [self.optimiser]

    def forward(self, step: Step) -> Tensor:
        encoded = self.encode(step.embeddings)
        sampled_codes = torch.randn_like(encoded)
        images, codes = torch.cat([step.images, self.painter(sampled_codes)]), torch.cat([encoded, sampled_codes])
        real, fake = self.judge(images.detach(), codes.detach()).chunk(2)
        self.optimiser.zero_grad()
        (compute_real_loss(real) + compute_real_loss(-fake)).backward()
        self.optimiser.step()
        real, fake = self.judge(images, codes).chunk(2)
        return compute_real_loss(-real) + compute_real_loss(fake)


class AdaptiveMeanPool(nn.Module):
    """`nn.AdaptiveAvgPool2d(size)`, which MPS refuses unless one of the input and output sizes divides the other."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, maps: Tensor) -> Tensor:
        """`[N, C, H, W]` to `[N, C, size, size]`."""
        for dimension in (2, 3):
            length = maps.shape[dimension]
            bounds = [(i * length // self.size, math.ceil((i + 1) * length / self.size)) for i in range(self.size)]
            means = [maps.narrow(dimension, start, stop - start).mean(dimension) for start, stop in bounds]
            maps = torch.stack(means, dimension)
        return maps


class _Discriminator(nn.Module):
    def __init__(self, channels: int, code: int, filters: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in ((channels, filters), (filters, 2 * filters), (2 * filters, 4 * filters)):
            layers += [nn.Conv2d(in_channels, out_channels, 4, 2, 1), nn.LeakyReLU(0.2)]
        self.look = nn.Sequential(*layers, AdaptiveMeanPool(3), nn.Flatten(), nn.Linear(36 * filters, 256))
        self.read = nn.Linear(code, 256)
        self.decide = nn.Sequential(nn.LeakyReLU(0.2), nn.Linear(256, 256), nn.LeakyReLU(0.2), nn.Linear(256, 1))

    def forward(self, images: Tensor, codes: Tensor) -> Tensor:
        logits: Tensor = self.decide(self.look(4 * images - 2) + self.read(codes))
        return logits
