"""The four-block network of Vinyals et al. (2016)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslkit import option
from fslkit_plugins.backbones import winograd
from fslkit_plugins.backbones.scratch import ScratchBackbone

_CPU_CACHE_ELEMENTS = 1 << 19
"""Approximate number of float32 values in a CPU's cache."""


class Conv4(ScratchBackbone):
    """Four blocks of 3 x 3 convolution, batch norm, ReLU and 2 x 2 max pooling."""

    filters: int = option(64, "Channels of each block.", at_least=1, at_most=4096)

    def create_blocks(self) -> list[nn.Module]:
        return [ConvBlock(each, self.filters) for each in (self.channels, self.filters, self.filters, self.filters)]


class ConvBlock(nn.Module):
    """Equal to convolution, batch norm, ReLU and pooling, with fewer passes over the unpooled map.

    Batch norm is a scale and a shift. Where its statistics can be had without the convolution's output,
    the scale moves into the weights, and the shift and the ReLU, which commute with max, follow the pooling.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, maps: Tensor) -> Tensor:
        norm = self.norm
        if self.training and 9 * self.conv.in_channels > self.conv.out_channels:
            return functional.max_pool2d(norm(_convolve(maps, self.conv.weight)), 2).relu()
        assert norm.running_mean is not None
        assert norm.running_var is not None
        mean, variance = (
            self._compute_batch_statistics(maps) if self.training else (norm.running_mean, norm.running_var)
        )
        scale = norm.weight * (variance + norm.eps).rsqrt()
        weight = self.conv.weight * scale[:, None, None, None]
        if self.conv.weight.stride(1) == 1:  # keep the memory format that the engine chose for this device
            weight = weight.to(memory_format=torch.channels_last)
        pooled = functional.max_pool2d(_convolve(maps, weight), 2)
        return pooled.add_((norm.bias - mean * scale).to(pooled.dtype)[:, None, None]).relu_()

    def _compute_batch_statistics(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The output's mean and variance, from the moments of the input's 3 x 3 patches."""
        with torch.autocast(images.device.type, enabled=False):
            pixel_count, offset = images[:, 0].numel(), images.mean(dim=(0, 2, 3), keepdim=True)
            padded = (functional.pad(images, (1, 1, 1, 1)) - offset).contiguous()
            sums = products = images.new_zeros(())
            for batch in padded.split(
                max(1, _CPU_CACHE_ELEMENTS // (9 * padded[0].numel())) if images.is_cpu else pixel_count
            ):
                patches = batch.unfold(2, 3, 1).unfold(3, 3, 1).permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
                sums, products = sums + patches.sum(dim=(0, 2)), products + (patches @ patches.mT).sum(dim=0)
            weight, patch_mean = self.conv.weight.flatten(1), sums / pixel_count
            mean = weight @ (patch_mean + offset.flatten().repeat_interleave(9))
            variance = (
                ((weight @ (products / pixel_count - patch_mean.outer(patch_mean))) * weight).sum(dim=1).clamp_min(0)
            )
        norm = self.norm
        assert norm.running_mean is not None
        assert norm.running_var is not None
        assert norm.momentum is not None
        norm.running_mean.lerp_(mean.detach(), norm.momentum)
        norm.running_var.lerp_(variance.detach() * pixel_count / (pixel_count - 1), norm.momentum)
        return mean, variance


def _convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """Winograd's algorithm is faster on a CPU for many channels and few pixels, but too imprecise for bfloat16."""
    is_cpu_float32 = maps.is_cpu and not torch.is_autocast_enabled("cpu")
    if is_cpu_float32 and not torch.compiler.is_compiling() and max(maps.shape[2:]) <= maps.shape[1] // 3:
        return winograd.convolve(maps, weight)
    return functional.conv2d(maps, weight, padding=1)
