"""Near-copy signatures: a low-pass luma thumbnail and a coarser chroma thumbnail of the whole frame."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fslkit.base.events import track_progress
from fslkit.data.images.decoding import Pixels
from fslkit.data.images.format import ImageFormat
from fslkit.data.items import Images
from fslkit.storage.cache.arrays import load_cached_array

Signatures = NDArray[np.uint8]

SIGNATURE_VERSION = 2
"""Part of cache keys. Raise it when the same images would get other signatures or other groups."""
LUMA_SIZE = 30
CHROMA_SIZE = 7
SIGNATURE_LENGTH = LUMA_SIZE**2 + 2 * CHROMA_SIZE**2
SIGNATURE_FORMAT = ImageFormat(height=2 * LUMA_SIZE, width=2 * LUMA_SIZE, fit="stretch")
"""The format in which `compute_signature` expects its pixels."""

_RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]], np.float32)
_CHROMA_OFFSET = 128


def compute_signature(pixels: Pixels) -> Signatures:
    """uint8 `[H, W, 3]` in `SIGNATURE_FORMAT` to uint8 `[SIGNATURE_LENGTH]`."""
    height, width = pixels.shape[:2]
    planes = (_RGB_TO_YCBCR @ pixels.reshape(-1, 3).T.astype(np.float32)).reshape(3, height, width)
    luma, chroma = (
        build_gaussian_filter(size, height, 0.5) @ channels @ build_gaussian_filter(size, width, 0.5).T
        for size, channels in ((LUMA_SIZE, planes[0]), (CHROMA_SIZE, planes[1:]))
    )
    values = np.concatenate([luma.ravel(), chroma.ravel() + _CHROMA_OFFSET])
    signature: Signatures = values.round().clip(0, 255).astype(np.uint8)
    return signature


def compute_signatures(images: Images) -> Signatures:
    """uint8 `[N, SIGNATURE_LENGTH]`, read-only and cached on disk."""
    return load_cached_array(
        "signatures",
        (SIGNATURE_VERSION, images.digests, images.reader),
        (len(images), SIGNATURE_LENGTH),
        np.uint8,
        lambda start: map(
            compute_signature,
            track_progress(images.read_from(start, SIGNATURE_FORMAT), "Computing signatures", len(images) - start),
        ),
    )


def crop_signatures(signatures: Signatures, scales: tuple[float, float]) -> Signatures:
    """The signatures of centre crops that keep the fractions `scales` of each image's (width, height)."""
    planes = []
    for values in (unpack_luma(signatures), unpack_chroma(signatures) + _CHROMA_OFFSET):
        size = values.shape[-1]
        columns, rows = (torch.from_numpy(_build_crop_filter(size, scale)) for scale in scales)
        planes.append((rows @ values @ columns.T).flatten(1))
    return torch.cat(planes, dim=1).round().clamp(0, 255).to(torch.uint8).numpy()


def unpack_luma(signatures: Signatures) -> Tensor:
    """float32 `[N, LUMA_SIZE, LUMA_SIZE]`, from 0 to 255."""
    return torch.from_numpy(signatures[:, : LUMA_SIZE**2].astype(np.float32)).reshape(-1, LUMA_SIZE, LUMA_SIZE)


def unpack_chroma(signatures: Signatures) -> Tensor:
    """float32 `[N, 2, CHROMA_SIZE, CHROMA_SIZE]`, which is 0 for grey."""
    values = torch.from_numpy(signatures[:, LUMA_SIZE**2 :].astype(np.float32))
    return values.reshape(-1, 2, CHROMA_SIZE, CHROMA_SIZE) - _CHROMA_OFFSET


@cache
def _build_crop_filter(size: int, scale: float) -> NDArray[np.float32]:
    """The `[size, size]` matrix that magnifies the central `scale` of one axis, by Lanczos interpolation."""
    centre = (size - 1) / 2
    distances = (centre + scale * (np.arange(size) - centre))[:, None] - np.arange(size)
    weights = np.sinc(distances) * np.sinc(distances / 3) * (np.abs(distances) < 3)
    matrix: NDArray[np.float32] = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return matrix


@cache
def build_gaussian_filter(output_size: int, input_size: int, sigma: float) -> NDArray[np.float32]:
    """The `[output_size, input_size]` matrix that resamples one axis. `sigma` is in output pixels."""
    positions = (np.arange(input_size) + 0.5) * output_size / input_size - 0.5
    weights = np.exp(-0.5 * ((np.arange(output_size)[:, None] - positions) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # subnormal float32 values slow the products down
    matrix: NDArray[np.float32] = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return matrix
