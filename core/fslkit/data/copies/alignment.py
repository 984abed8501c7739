"""Aligns pairs of thumbnails by an affine map (Baker and Matthews, 2004), and subtracts them.

Distances are in thumbnail pixels and intensities in grey levels. `P` is the number of pairs.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fslkit.data.copies.signatures import LUMA_SIZE, build_gaussian_filter

_ALIGNMENT_MARGIN = 4
"""Pixels at each edge that the alignment ignores, since a shift, a crop or a bar replaces them."""
_RESIDUAL_LIMITS = (0.65, 0.45, 0.3, 0.22, 0.22)
"""For each iteration of the alignment, the relative residual above which a pair is discarded."""
_MAX_STATIONARY_DISPLACEMENT = 0.3
_MAX_BAR_DEPTH = 5


class AlignedPairs(NamedTuple):
    mean: Tensor
    """`[P, H, W]`: the mean of the two aligned images."""
    residual: Tensor
    """`[P, H, W]`: their difference after matching tones and sharpness, and 0 outside `mask`."""
    mask: Tensor
    """`[P, H, W]`: 1 where both have content."""
    gain: Tensor
    """`[P]`: the ratio of their contrasts."""
    displacement: Tensor
    """`[P]`: the furthest that the alignment moves a pixel."""
    is_stationary: Tensor
    """`[P]`: whether the whole frames were compared, with no crop, displacement or bar."""


def align_images(template: Tensor, moving: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of the pairs that converge, and their `[3, 2]` maps from `template` to `moving` coordinates."""
    kept = torch.arange(len(template))
    transforms = torch.cat([torch.eye(2).expand(len(kept), 2, 2), shifts[:, None] * 2 / LUMA_SIZE], dim=1)
    template, moving = blur_images(template, 0.7), blur_images(moving, 0.7)
    inner = slice(_ALIGNMENT_MARGIN, -_ALIGNMENT_MARGIN)
    points = _build_grid(LUMA_SIZE)[inner, inner].flatten(0, 1)
    gradients = torch.stack(torch.gradient(template, dim=(2, 1)), dim=1)[..., inner, inner].flatten(2)
    values = template[:, inner, inner].flatten(1)
    detail = blur_images(template, 0.7)[:, inner, inner].flatten(1) - values
    values = values - values.mean(dim=1, keepdim=True)
    jacobian = (points.T[None, :, None] * gradients[:, None]).flatten(1, 2)
    appearance = torch.stack([values, values.square() / 64, torch.ones_like(values), detail], dim=1)
    design = torch.cat([jacobian, appearance], dim=1)
    inverse = _invert_gram_matrix(design)
    # Each iteration regresses the warped image on the template's Jacobian, a quadratic tone curve and a blur.
    for limit in _RESIDUAL_LIMITS:
        warped = sample_images(moving[:, None], points @ transforms, "bilinear")
        warped = warped - warped.mean(dim=2, keepdim=True)
        projections = warped @ design.mT
        coefficients = projections @ inverse
        residual = 1 - (coefficients * projections).sum(dim=(1, 2)) / (warped.square().sum(dim=(1, 2)) + 1e-3)
        step = coefficients[:, 0, :6].unflatten(1, (3, 2)) / coefficients[:, :, 6:7].clamp_min(0.1)
        transforms = transforms - step * 2 / LUMA_SIZE
        converging = residual < limit**2
        if not converging.all():
            kept, transforms, moving, design, inverse = (
                each[converging] for each in (kept, transforms, moving, design, inverse)
            )
    return kept, transforms


def subtract_images(template: Tensor, moving: Tensor, transforms: Tensor, is_cropped: bool) -> AlignedPairs:
    """Compare `[P, H, W]` images under the `transforms` of `align_images`. `is_cropped`: `template` is a crop."""
    first_positions, second_positions = split_transforms(transforms, LUMA_SIZE)
    first = sample_images(template[:, None], first_positions, "bicubic").view_as(template)
    second = sample_images(moving[:, None], second_positions, "bicubic").view_as(template)
    displacement = (second_positions - first_positions).abs().amax(dim=(1, 2)) * LUMA_SIZE / 2
    is_moved = (displacement >= _MAX_STATIONARY_DISPLACEMENT) | is_cropped
    # A moved frame may have padding at its edges.
    margin = is_moved * ((displacement + 1.5 * is_cropped).clamp_max(1.5) + 1.2)
    extent = torch.maximum(first_positions.abs(), second_positions.abs()).amax(dim=2)
    overlap = (extent < 1 - margin[:, None] * 2 / LUMA_SIZE).view_as(template)
    bars = _find_bars(first, second, overlap)
    mask = (overlap & ~bars).float()
    first, second, gain = _match_contrasts(first, second, mask)
    mean = (first + second) / 2
    # A cubic tone curve absorbs a change of gamma and most clipping, and the detail terms a change of resolution.
    level = mean / (mean * mask).abs().amax(dim=(1, 2), keepdim=True).clamp_min(1e-3)
    blur = torch.from_numpy(build_gaussian_filter(LUMA_SIZE, LUMA_SIZE, 0.7))
    details = [blur @ mean - mean, mean @ blur.T - mean, blur_images(mean, 1.2) - mean]
    terms = torch.stack([mask, level, level.square(), level.square() * level, *details], dim=1)
    design, difference = (terms * mask[:, None]).flatten(2), (second - first) * mask
    fitted = difference.flatten(1)[:, None] @ design.mT @ _invert_gram_matrix(design) @ design
    is_stationary = ~is_moved & ~bars.flatten(1).any(dim=1)
    return AlignedPairs(mean, difference - fitted.view_as(mean), mask, gain, displacement, is_stationary)


def _match_contrasts(first: Tensor, second: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The `[P, H, W]` images with zero mean and equal variance within `mask`, and the `[P]` ratio of contrasts."""
    area = mask.sum(dim=(1, 2), keepdim=True).clamp_min(1)
    first, second = (each - (each * mask).sum(dim=(1, 2), keepdim=True) / area for each in (first, second))
    gain = ((second * mask).norm(dim=(1, 2)) + 1e-3) / ((first * mask).norm(dim=(1, 2)) + 1e-3)
    return first * gain.sqrt()[:, None, None], second / gain.sqrt()[:, None, None], gain


def _find_bars(first: Tensor, second: Tensor, overlap: Tensor) -> Tensor:
    """`[P, H, W]`: the strips from an edge to a row or column that differs along most of its length, as a caption."""
    inner = functional.pad(torch.ones((LUMA_SIZE - 2 * _MAX_BAR_DEPTH,) * 2), (_MAX_BAR_DEPTH,) * 4) * overlap
    first, second, _ = _match_contrasts(first, second, inner)
    magnitudes = (second - first).abs()
    noise = ((magnitudes * inner).sum(dim=(1, 2)) / inner.sum(dim=(1, 2)).clamp_min(1))[:, None, None]
    differs = overlap & (magnitudes > 4 + 4 * noise)
    strips = []
    for axis in (2, 1):
        is_bar = 2 * differs.sum(dim=axis) > overlap.sum(dim=axis)
        depths = torch.arange(_MAX_BAR_DEPTH) + 2  # the thumbnail's blur spreads a bar by one more pixel
        start, end = (
            (each[:, :_MAX_BAR_DEPTH] * depths).amax(dim=1, keepdim=True) for each in (is_bar, is_bar.flip(1))
        )
        indices = torch.arange(LUMA_SIZE)
        strips.append(((indices < start) | (indices >= LUMA_SIZE - end)).unsqueeze(axis))
    return strips[0] | strips[1]


def split_transforms(transforms: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """`[P, size * size, 2]` positions in each image. Each moves half the way, so interpolation blurs both equally."""
    points = _build_grid(size).flatten(0, 1)
    offsets = (points @ transforms - points[:, :2]) / 2
    return points[:, :2] - offsets, points[:, :2] + offsets


def sample_images(images: Tensor, positions: Tensor, mode: str) -> Tensor:
    """`[P, C, H, W]` at `[P, N, 2]` (x, y) positions from -1 to 1, as `[P, C, N]`."""
    return functional.grid_sample(images, positions[:, None], mode, "border", align_corners=False)[:, :, 0]


def blur_images(images: Tensor, sigma: float) -> Tensor:
    matrix = torch.from_numpy(build_gaussian_filter(LUMA_SIZE, LUMA_SIZE, sigma))
    return matrix @ images @ matrix.T


def _invert_gram_matrix(design: Tensor) -> Tensor:
    """`[P, K, N]` to `[P, K, K]`, with a ridge that keeps it finite for a flat or striped image."""
    gram = design @ design.mT
    gram.diagonal(dim1=1, dim2=2).mul_(1.001).add_(1e-2)
    inverse: Tensor = torch.linalg.inv(gram)
    return inverse


@cache
def _build_grid(size: int) -> Tensor:
    """`[size, size, 3]`: the homogeneous (x, y, 1) coordinates of the pixel centres, from -1 to 1."""
    steps = (2 * torch.arange(size) + 1) / size - 1
    return torch.stack([*torch.meshgrid(steps, steps, indexing="xy"), torch.ones(size, size)], dim=2)
