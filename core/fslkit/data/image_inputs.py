"""Normalises the image inputs of the API: files, directories, PIL images and arrays, alone or in any collection."""

import io
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fslkit.base.errors import FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.data.images.decoding import Pixels, fit_array, fit_raster, is_uint16, read_image
from fslkit.data.images.files import ImageSource, Page, UnreadableImageError, find_page, guard_decoding, list_pages
from fslkit.data.images.format import ImageFormat
from fslkit.data.images.rasters import Raster, has_deep_samples, load_raster
from fslkit.data.images.white_levels import combine_white_levels, measure_file_levels, measure_sample_level
from fslkit.data.listing import walk_images


@attrs.frozen
class UnreadableInput:
    """A PIL image that failed to load when it was copied."""

    reason: str


ImageInput = Path | Page | Image.Image | Raster | NDArray[Any] | UnreadableInput
ImageInputs: TypeAlias = "str | PathLike[str] | ImageInput | Tensor | Iterable[ImageInputs]"

_CHANNEL_COUNTS = (1, 3, 4)
_MIN_STACK_WIDTH = 8
_RECENT_FILE_COUNT = 64
_LOAD_LOCKS = [threading.Lock() for _ in range(61)]
"""Indexed by object id: a lazily opened PIL image may be given twice, and loading it is not thread-safe."""


def iterate_images(inputs: ImageInputs, skipped: Counter[str] | None = None) -> Iterator[ImageInput]:
    """Each image in `inputs`, with one for each page of a TIFF file. All stay valid after the iteration advances.

    `skipped` counts the files in directories that are not images, by suffix.
    """
    for item in _flatten_inputs(inputs, must_copy=False):
        if isinstance(item, Path):
            for path in walk_images(item, skipped=skipped) if item.is_dir() else [item]:
                yield from list_pages(path)
        else:
            yield item


def materialise_images(inputs: ImageInputs) -> ImageInputs:
    """`inputs` as a list that can be iterated twice. Directories are not expanded."""
    return list(_flatten_inputs(inputs, must_copy=False))


def _flatten_inputs(inputs: object, *, must_copy: bool) -> Iterator[ImageInput]:
    """`must_copy` is true inside an iterator, which may overwrite or close an image when it advances."""
    if isinstance(inputs, str | PathLike):
        yield _resolve_path(Path(inputs).expanduser())
    elif isinstance(inputs, Page | Raster | UnreadableInput):
        yield inputs
    elif isinstance(inputs, Image.Image):
        yield _copy_image(inputs) if must_copy else inputs
    elif isinstance(inputs, Tensor):
        yield from _flatten_inputs(_convert_tensor(inputs), must_copy=must_copy)
    elif isinstance(inputs, np.ndarray) and inputs.dtype.kind not in "OUT":
        yield from (image.copy() if must_copy else image for image in _split_array(np.asarray(inputs)))
    elif isinstance(inputs, np.ndarray):
        yield from _flatten_inputs(inputs.tolist(), must_copy=must_copy)
    elif isinstance(inputs, bytes | bytearray | memoryview | io.IOBase):
        raise FslError(
            f"Expected a path, a PIL image or an array, not {type(inputs).__name__}. "
            "Open a file object with PIL.Image.open(file), and bytes with PIL.Image.open(io.BytesIO(data))."
        )
    elif isinstance(inputs, list | tuple):
        for item in inputs:
            yield from _flatten_inputs(item, must_copy=must_copy)
    elif isinstance(inputs, Iterable):
        yield from _refuse_rewritten_files(item for each in inputs for item in _flatten_inputs(each, must_copy=True))
    else:
        raise FslError(f"Expected a path, a PIL image or an array, not {type(inputs).__name__}.")


def _resolve_path(path: Path) -> ImageSource:
    if path.exists():
        return path
    if (page := find_page(path)) is None:
        raise FslError(f"{path} does not exist. Specify an image file or a directory of images.")
    return page


def _refuse_rewritten_files(image_inputs: Iterable[ImageInput]) -> Iterator[ImageInput]:
    """Files are decoded after the iterator has advanced, so one that it rewrites has lost its earlier content."""
    recent_stats: dict[Path, tuple[int, int]] = {}
    for image_input in image_inputs:
        if isinstance(image_input, Path) and image_input.is_file():
            file_stat = (status := image_input.stat()).st_size, status.st_mtime_ns
            if recent_stats.setdefault(image_input, file_stat) != file_stat:
                raise FslError(
                    f"{image_input} was rewritten before its earlier content was read. "
                    "Yield PIL.Image.open(path) instead of the path, or write each frame to its own file."
                )
            if len(recent_stats) > _RECENT_FILE_COUNT:
                del recent_stats[next(iter(recent_stats))]
        yield image_input


def _copy_image(image: Image.Image) -> Raster | UnreadableInput:
    try:
        with guard_decoding("image"):
            raster = _load_image(image)
            return attrs.evolve(raster, image=raster.image.copy())
    except UnreadableImageError as error:
        return UnreadableInput(error.reason)


def _load_image(image: Image.Image) -> Raster:
    with _LOAD_LOCKS[id(image) % len(_LOAD_LOCKS)]:
        if getattr(image, "tile", None) and getattr(image, "fp", True) is None:
            raise ValueError("its file was closed before it was loaded; call load() inside the `with` block")
        return load_raster(image)


def _convert_tensor(tensor: Tensor) -> NDArray[Any]:
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        tensor = tensor.float()  # NumPy has no bfloat16 or float8
    try:
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise FslError(f"Cannot read this tensor as an image: {error} Pass a dense uint8 or float tensor.") from error


def _split_array(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    shape = list(array.shape)
    if array.dtype.kind not in "buif":
        raise FslError(f"An image array holds integers or floats, not {array.dtype}. Convert it to uint8.")
    has_channels = array.ndim > 2 and shape[-1] in _CHANNEL_COUNTS
    if not (has_channels or array.ndim == 2 or (array.ndim == 3 and _is_grey_stack(*shape))):
        raise FslError(
            f"An image is [H, W] or [H, W, C] with 1, 3 or 4 channels, and this array is {shape}. If its channels come "
            "first, move them last. If it has more channels, select 3. If it is several grey images, pass a list."
        )
    batch_rank = array.ndim - (3 if has_channels else 2)
    if 0 in shape[batch_rank:]:
        raise FslError(f"An image array of shape {shape} has no pixels. Check the crop or slice that produced it.")
    return (array[index] for index in np.ndindex(*shape[:batch_rank]))


def _is_grey_stack(count: int, height: int, width: int) -> bool:
    """Whether a shape is `[N, H, W]` and not one multi-channel image: its last two axes are the closest in length."""
    if count in _CHANNEL_COUNTS or width < _MIN_STACK_WIDTH:
        return False
    return max(height, width) * min(count, height) < max(count, height) * min(height, width)


def report_skipped_files(skipped: Counter[str]) -> None:
    if skipped:
        kinds = format_list(f"{count} {suffix or 'with no suffix'}" for suffix, count in skipped.most_common())
        emit_notice(f"Skipping files that are not in a known image format: {kinds}.")


def get_image_name(image_input: ImageInput, index: int) -> str:
    return str(image_input) if isinstance(image_input, Path | Page) else f"image {index}"


def read_image_input(image_input: ImageInput, image_format: ImageFormat) -> Pixels:
    """`[H, W, C]` at the stored size. Raises `UnreadableImageError`."""
    if isinstance(image_input, Path | Page):
        return read_image(image_input, image_format)
    with guard_decoding("image"):
        if isinstance(image_input, UnreadableInput):
            raise ValueError(image_input.reason)
        if isinstance(image_input, np.ndarray):
            return fit_array(image_input, image_format)
        return fit_raster(image_input if isinstance(image_input, Raster) else _load_image(image_input), image_format)


def measure_white_level(image_inputs: Sequence[ImageInput]) -> int | None:
    """The `ImageFormat.white_level` for `image_inputs`, or None if they all have 8 bits a sample."""
    file_levels = measure_file_levels(
        [image_input for image_input in image_inputs if isinstance(image_input, Path | Page)]
    )
    levels = [measure_sample_level(samples) for samples in map(_get_deep_samples, image_inputs) if samples is not None]
    return combine_white_levels(np.concatenate([file_levels, np.array(levels, np.int64)]))


def _get_deep_samples(image_input: ImageInput) -> NDArray[Any] | None:
    if isinstance(image_input, Image.Image) and has_deep_samples(image_input):
        image_input = _copy_image(image_input)
    if isinstance(image_input, Raster):
        return image_input.samples
    return image_input if isinstance(image_input, np.ndarray) and is_uint16(image_input) else None
