"""Resampling that the geometric augmentations share."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fslkit import Augmentation


class Warp(Augmentation):
    """An augmentation that interpolates between pixels, which blurs every training image."""

    def expected(self, images: Tensor) -> Tensor:
        """A blur of the same variance, 1/6 along each axis. Sharper images than training's score worse."""
        padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
        rows = torch.lerp(padded[:, :, 1:-1], (padded[:, :, :-2] + padded[:, :, 2:]) / 2, 1 / 6)
        return torch.lerp(rows[..., 1:-1], (rows[..., :-2] + rows[..., 2:]) / 2, 1 / 6)


def compute_pixel_centres(size: Sequence[int], device: torch.device) -> Tensor:
    """`[H, W, 2]` for `size` (H, W): the x and y of each pixel, where the image's edges are at -1 and 1."""
    x, y = ((2 * torch.arange(side, device=device) + 1) / side - 1 for side in reversed(size))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)


def resample_images(images: Tensor, grid: Tensor) -> Tensor:
    """Sample each image at its `[N, H, W, 2]` coordinates, with border padding."""
    # Clamping equals padding_mode="border", which MPS lacks in torch 2.9.
    limits = compute_pixel_centres(images.shape[2:], images.device)[-1, -1]
    return functional.grid_sample(images, grid.clamp(-limits, limits), align_corners=False)


def apply_affine(images: Tensor, matrices: Tensor, offsets: Tensor, size: Sequence[int]) -> Tensor:
    """`[N, C, *size]`, whose coordinate `p` samples the input at `matrix @ p + offset`: `[N, 2, 2]` and `[N, 2]`."""
    centres = compute_pixel_centres(size, images.device)
    grid = centres.flatten(0, 1) @ matrices.mT + offsets[:, None]
    return resample_images(images, grid.unflatten(1, centres.shape[:2]))
