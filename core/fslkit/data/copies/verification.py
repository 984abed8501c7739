"""Decides whether two signatures show the same image, from their residual after an alignment.

Distances are in thumbnail pixels and intensities in grey levels. `benchmarks/near_copies.py` measures the thresholds.
"""

from enum import IntEnum

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fslkit.data.copies.alignment import (
    AlignedPairs,
    align_images,
    blur_images,
    sample_images,
    split_transforms,
    subtract_images,
)
from fslkit.data.copies.search import ORIENTATION_COUNT, apply_orientation, correlate_orientations
from fslkit.data.copies.signatures import CHROMA_SIZE, LUMA_SIZE, Signatures, unpack_chroma, unpack_luma

_MIN_CORRELATION = 0.65
_ORIENTATION_TOLERANCE = 0.05
"""A nearly symmetric image is aligned in each orientation whose correlation is this close to the best."""
_MAX_ORIENTATIONS = 4
_MAX_DISPLACEMENT = 4.5
_MAX_GAIN = 3.3
_MIN_DETAIL = 0.35
"""Root mean square of the band-pass image. Flatter images match only if their signatures are equal."""
_MAX_RELATIVE_RESIDUAL = 0.145
"""For a moved pair. Photos of two traffic signs of one kind come as close as 0.156."""
_RELATIVE_RESIDUAL_PER_PIXEL = 1 / 850
_TEXTURED_PIXEL_COUNT = 110
_STATIONARY_ALLOWANCE = 0.08
"""Added to the tolerance of a stationary pair, since different images rarely align with no displacement."""
_MAX_SCENE_RESIDUAL_RATIO = 2.5
_MAX_LOW_FREQUENCY, _MAX_FREQUENCY = 7, 11
"""In cycles per image side. A blurred image has only noise above the first, and interpolation alters the rest."""


class Verdict(IntEnum):
    DIFFERENT = 0
    SAME_SCENE = 1
    """Equal except in a small region, as two parts under a fixed camera are."""
    COPY = 2
    STATIONARY_COPY = 3
    """A copy with no reorientation, crop, displacement or bar, and no local residual above the noise."""


def verify_pairs(
    first: Signatures, second: Signatures, reorientable: NDArray[np.bool_], is_cropped: bool = False
) -> NDArray[np.int64]:
    """The `Verdict` of each pair. Mirror images and quarter turns are tried only where `reorientable` is true.

    `is_cropped` says that `first` comes from `crop_signatures`.
    """
    verdicts = torch.zeros(len(first), dtype=torch.int64)
    correlations, shifts = correlate_orientations(first, second)
    correlations[torch.from_numpy(~reorientable), 1:] = 0
    best = correlations.topk(_MAX_ORIENTATIONS).values
    threshold = torch.maximum(best[:, 0] - _ORIENTATION_TOLERANCE, best[:, -1]).clamp_min(_MIN_CORRELATION)
    pairs, orientations = (correlations >= threshold[:, None]).nonzero().unbind(dim=1)
    template = unpack_luma(first[pairs.numpy()])
    moving = _reorient_images(unpack_luma(second[pairs.numpy()]), orientations)
    kept, transforms = align_images(template, moving, shifts[pairs, orientations])
    if not len(kept):
        return verdicts.numpy()
    pairs, orientations = pairs[kept], orientations[kept]
    aligned = subtract_images(template[kept], moving[kept], transforms, is_cropped)
    chroma = unpack_chroma(first[pairs.numpy()]), _reorient_images(unpack_chroma(second[pairs.numpy()]), orientations)
    residual_ratio = _measure_residual_ratio(aligned)
    same_scene = (
        (aligned.displacement < _MAX_DISPLACEMENT)
        & (torch.maximum(aligned.gain, 1 / aligned.gain) < _MAX_GAIN)
        & (residual_ratio < _MAX_SCENE_RESIDUAL_RATIO)
        & _compare_spectra(aligned)
        & _compare_colours(*chroma, transforms, aligned.mask, is_cropped)
    )
    within_tolerance, within_noise = _compare_regions(aligned)
    copy = same_scene & (residual_ratio < 1) & within_tolerance
    stationary = copy & within_noise & (orientations == 0) & aligned.is_stationary
    return verdicts.scatter_reduce_(0, pairs, same_scene.long() + copy + stationary, "amax").numpy()


def _reorient_images(images: Tensor, orientations: Tensor) -> Tensor:
    for orientation in range(1, ORIENTATION_COUNT):
        selected = orientations == orientation
        images[selected] = apply_orientation(images[selected], orientation)
    return images


def _measure_residual_ratio(aligned: AlignedPairs) -> Tensor:
    """`[P]`: the band-pass residual, as a multiple of the largest that a copy may have. Infinite for flat images.

    The band excludes shading, and the aliasing of fine textures. An affine map aligns any two straight strokes, so
    the tolerance falls with the number of pixels that hold detail, unless a faint texture agrees everywhere too.
    """
    detail, residual = (
        (blur_images(each - blur_images(each, 2.0), 0.7) * aligned.mask).abs()
        for each in (aligned.mean, aligned.residual)
    )
    energy = detail.square().sum(dim=(1, 2))
    amplitude = (energy / aligned.mask.sum(dim=(1, 2))).sqrt()
    quartile, median, median_residual = (
        _compute_quantiles(each, aligned.mask, fraction)
        for each, fraction in ((detail, 0.25), (detail, 0.5), (residual, 0.5))
    )
    is_textured = (quartile > (0.04 * amplitude).clamp_min(0.2)) & (median > 2 * median_residual)
    pixel_count = energy.square() / detail.square().square().sum(dim=(1, 2))
    pixel_count = torch.maximum(pixel_count, is_textured * _TEXTURED_PIXEL_COUNT)
    tolerance = (pixel_count * _RELATIVE_RESIDUAL_PER_PIXEL).clamp_max(_MAX_RELATIVE_RESIDUAL)
    tolerance += _STATIONARY_ALLOWANCE * aligned.is_stationary
    return torch.where(amplitude > _MIN_DETAIL, residual.norm(dim=(1, 2)) / (energy.sqrt() * tolerance), torch.inf)


def _compare_spectra(aligned: AlignedPairs) -> Tensor:
    """`[P]`: whether the images are coherent at their weak frequencies, and not only at the dominant ones.

    An affine map aligns any two periodic patterns. Those lack low frequencies, and must agree at high ones too.
    """
    taper = torch.hann_window(LUMA_SIZE - 2, periodic=False)
    window = functional.pad(torch.outer(taper, taper), (1, 1, 1, 1)) * aligned.mask
    radii = torch.hypot(torch.fft.fftfreq(LUMA_SIZE)[:, None], torch.fft.rfftfreq(LUMA_SIZE)) * LUMA_SIZE + 1e-3
    band = (radii > 0.5) & (radii < _MAX_FREQUENCY)
    signal, residual = (
        torch.fft.rfft2(each * window)[:, band].abs().square()
        for each in (aligned.mean - blur_images(aligned.mean, 4.0), aligned.residual)
    )
    quantisation_power = window.square().sum(dim=(1, 2))[:, None] / 3
    coherence = 1 - residual / (2 * signal + residual / 2 + quantisation_power)
    is_periodic = signal[:, radii[band] < 2.1].sum(dim=1) < 0.03 * signal.sum(dim=1)
    agrees_at_low = coherence[:, radii[band] < _MAX_LOW_FREQUENCY].mean(dim=1) > 0.88
    agrees_at_all = coherence.mean(dim=1) > torch.where(aligned.is_stationary, 0.85, 0.94)
    equal: Tensor = agrees_at_low & (agrees_at_all | ~is_periodic)
    return equal


def _compare_regions(aligned: AlignedPairs) -> tuple[Tensor, Tensor]:
    """Both `[P]`: whether each pixel's residual is within the error of interpolation, and within the noise alone."""
    magnitudes = aligned.residual.abs()
    median = _compute_quantiles(magnitudes, aligned.mask, 0.5)
    noise = 1.4826 * median[:, None, None]  # the standard deviation of a normal distribution with this median
    slope = functional.max_pool2d(torch.hypot(*torch.gradient(aligned.mean, dim=(1, 2))), 3, 1, 1)
    limits = (2 + 5 * noise + 0.3 * slope, 1 + 4 * noise + 0.05 * slope)
    within_tolerance, within_noise = ((magnitudes < limit).flatten(1).all(dim=1) for limit in limits)
    return within_tolerance, within_noise


def _compare_colours(template: Tensor, moving: Tensor, transforms: Tensor, mask: Tensor, is_cropped: bool) -> Tensor:
    """`[P]`: whether the aligned chroma thumbnails are equal within `mask`, up to a change of saturation."""
    first_positions, second_positions = split_transforms(transforms, CHROMA_SIZE)
    is_covered = functional.adaptive_avg_pool2d(mask[:, None], CHROMA_SIZE).flatten(2) > 0.9
    first = sample_images(template, first_positions, "bilinear") * is_covered
    second = sample_images(moving, second_positions, "bilinear") * is_covered
    ratio = ((second.norm(dim=(1, 2)) + 1) / (first.norm(dim=(1, 2)) + 1)).clamp(0.4, 2.5).sqrt()[:, None, None]
    first, second = first * ratio, second / ratio
    saturation = torch.maximum(first.norm(dim=1), second.norm(dim=1)).amax(dim=1)
    tolerance = (3 + 0.3 * saturation) * (1.5 if is_cropped else 1)  # a crop has fewer chroma samples
    equal: Tensor = (second - first).norm(dim=1).amax(dim=1) < tolerance
    return equal


def _compute_quantiles(values: Tensor, mask: Tensor, fraction: float) -> Tensor:
    """`[P]`: a quantile of the non-negative `[P, H, W]` values within `mask`."""
    ordered = np.sort(values.where(mask > 0, torch.inf).flatten(1).numpy(), axis=1)  # faster than torch.sort
    return torch.from_numpy(ordered).gather(1, (fraction * mask.sum(dim=(1, 2))).long()[:, None])[:, 0]
