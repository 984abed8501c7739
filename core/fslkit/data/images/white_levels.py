"""Measures the range of 16-bit, 32-bit and floating-point images, and scales them to 8 bits."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fslkit.base.events import track_progress
from fslkit.data.images.files import LOW_DEPTH_SUFFIXES, ImageSource, UnreadableImageError, get_source_path, open_image
from fslkit.data.images.rasters import has_deep_samples, load_raster
from fslkit.storage.cache.arrays import load_cached_array
from fslkit.storage.content_digests import compute_file_digests

WhiteLevels = NDArray[np.int64]
"""The white level that each image needs alone, or 0 for an 8-bit or unreadable image."""

_SENSOR_LEVELS = tuple((1 << bits) - 1 for bits in range(8, 34, 2))
_PIXELS_PER_OUTLIER = 10_000
_MAX_UNIT_PEAK = 1.5
"""Floating-point samples up to this value are in the range 0 to 1, with some overshoot."""
_BATCH_SIZE = 256
_PNG_SIGNATURE, _PNG_BIT_DEPTH_OFFSET = b"\x89PNG", 24


def measure_sample_level(samples: NDArray[Any]) -> int:
    """The white level for one image: the full scale of the smallest even bit depth that holds its samples."""
    peak = _measure_range(_split_alpha(samples)[0])[1]
    if samples.dtype.kind == "f" and peak < 64:
        return 1 if peak <= _MAX_UNIT_PEAK else math.ceil(peak)
    return next((level for level in _SENSOR_LEVELS if peak <= level + 1), _SENSOR_LEVELS[-1])


def combine_white_levels(levels: WhiteLevels) -> int | None:
    """One level for a collection: the largest, unless at most a tenth of the images need 8 times that of the rest."""
    ordered = np.sort(levels[levels > 0])
    if not len(ordered):
        return None
    typical_level = ordered[-1 - (len(ordered) + 5) // 10]
    return int(ordered[ordered < 8 * typical_level][-1])


def scale_samples(samples: NDArray[Any], white_level: int | None, *, invert: bool = False) -> NDArray[np.uint8]:
    """Map 0 to black and `white_level` to white. The range is widened for an image with samples outside it.

    With `white_level=None`, the image's own level is used.
    """
    colour, alpha = _split_alpha(samples)
    low, peak = _measure_range(colour)
    is_float = samples.dtype.kind == "f"
    if white_level is None or (peak <= _MAX_UNIT_PEAK and white_level >= 255 if is_float else white_level < 255):
        white_level = measure_sample_level(samples)  # the collection's level is for another sample type
    black, white = min(0, low), max(peak, white_level if is_float else min(white_level, np.iinfo(samples.dtype).max))
    scaled = np.subtract(colour, black, dtype=np.float32)
    if is_float:
        scaled *= 255 / (white - black)
        np.nan_to_num(scaled, copy=False)
        scaled += 0.5
    else:
        scaled *= 256 / (white - black + 1)  # a right shift when the range is a power of two
    pixels = scaled.clip(0, 255, out=scaled).astype(np.uint8)
    pixels = 255 - pixels if invert else pixels
    # Opaque is 65535 in most files and the sensor's full scale in some, so alpha has its own level.
    return pixels if alpha is None else np.dstack([pixels, scale_samples(alpha, None)])


def _split_alpha(samples: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    return (samples[..., :-1], samples[..., -1]) if samples.shape[2:] in ((2,), (4,)) else (samples, None)


def _measure_range(samples: NDArray[Any]) -> tuple[float, float]:
    """The minimum and maximum finite sample, without one pixel in `_PIXELS_PER_OUTLIER`, such as a hot pixel."""
    values = samples.max(axis=2) if samples.ndim == 3 else samples
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    if not values.size:
        return 0, 0
    outlier_count = min(1 + values.size // _PIXELS_PER_OUTLIER, values.size // 64)
    peak = np.partition(values, -1 - outlier_count)[-1 - outlier_count]
    low = np.partition(values, outlier_count)[outlier_count] if values.min() < 0 else 0
    return float(low), float(peak)


def measure_file_levels(sources: Sequence[ImageSource]) -> WhiteLevels:
    """8-bit files cost at most a header read. The others are decoded once, and their levels cached by content."""
    levels = np.zeros(len(sources), np.int64)
    if not (indices := [index for index, source in enumerate(sources) if _is_deep_file(source)]):
        return levels
    deep_sources = [sources[index] for index in indices]

    def measure_from(start: int) -> Iterator[int]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for first in range(start, len(deep_sources), _BATCH_SIZE):
                yield from pool.map(_measure_file_level, deep_sources[first : first + _BATCH_SIZE])

    digests = compute_file_digests(list(dict.fromkeys(map(get_source_path, deep_sources))))
    key = ("white levels", digests.tolist(), list(map(str, deep_sources)))
    levels[indices] = load_cached_array(
        "digests",
        key,
        (len(indices),),
        np.int64,
        lambda start: track_progress(measure_from(start), "Measuring bit depth", len(indices) - start),
    )
    return levels


def _is_deep_file(source: ImageSource) -> bool:
    path = get_source_path(source)
    if path.suffix.lower() in LOW_DEPTH_SUFFIXES:
        return False
    try:
        with path.open("rb", buffering=0) as file:
            header = file.read(_PNG_BIT_DEPTH_OFFSET + 1)
        if header.startswith(_PNG_SIGNATURE):
            return header[_PNG_BIT_DEPTH_OFFSET:] == b"\x10"
        with open_image(source) as image:
            return has_deep_samples(image)
    except (OSError, UnreadableImageError):
        return False  # decoding reports the error


def _measure_file_level(source: ImageSource) -> int:
    try:
        with open_image(source) as image:
            samples = load_raster(image).samples
    except UnreadableImageError:
        return 0  # decoding reports the error
    return 0 if samples is None else measure_sample_level(samples)
