"""Converts files, PIL images and arrays to the pixels that a network sees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fslkit.data.images.colour_profiles import get_srgb_conversion
from fslkit.data.images.files import ImageSource, Page, find_page_offsets, open_image
from fslkit.data.images.format import PADDING_VALUE, ImageFormat
from fslkit.data.images.rasters import Raster, load_raster
from fslkit.data.images.transparency import choose_background, composite_image
from fslkit.data.images.white_levels import scale_samples

Pixels = NDArray[np.uint8]

_ORIENTATION_TRANSPOSES = {
    orientation: Image.Transpose[name]
    for orientation, name in enumerate(
        ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
    )
}


def read_image(source: ImageSource, image_format: ImageFormat) -> Pixels:
    """Decode a file or a page to `[H, W, C]` at the stored size, as a viewer would show it."""
    with open_image(source) as image:
        if image_format.decoder_version > 1 and not isinstance(source, Page):
            offsets = find_page_offsets(image)
            if len(offsets) > 1:
                raise ValueError(f"it has {len(offsets)} pages where one image is expected; save a file for each page")
            if offsets and offsets[0] != image.tag_v2.offset:  # type: ignore[attr-defined]
                return read_image(Page(source, 1, offsets[0]), image_format)  # a thumbnail precedes the image
        # JPEG can decode at a fraction of its size. Twice the target keeps the result sharp.
        side = 2 * max(image_format.stored_size)
        image.draft(None, (side, side))
        return fit_image(image, image_format)


def fit_image(image: Image.Image, image_format: ImageFormat) -> Pixels:
    """Any mode, size and orientation to `[H, W, C]` at the stored size."""
    return fit_raster(load_raster(image), image_format)


def fit_array(array: NDArray[Any], image_format: ImageFormat) -> Pixels:
    """`[H, W]` or `[H, W, C]` to the stored size. The range is 0 to 1 for floats, and 0 to 255 except for uint16."""
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if is_uint16(array) and image_format.decoder_version > 1:
        array = scale_samples(array, image_format.white_level)
    elif array.dtype != np.uint8:
        maximum = 1 if array.dtype.kind in "bf" else 65535 if is_uint16(array) else 255
        if not 0 <= array.min() <= array.max() <= maximum:
            fix = "replace the NaN values" if np.isnan(array).any() else "scale them, or use uint8"
            raise ValueError(f"pixels of type {array.dtype} must be from 0 to {maximum}; {fix}")
        array = np.rint(array * (255 / maximum)).astype(np.uint8)
    return fit_raster(Raster(Image.fromarray(array)), image_format)


def is_uint16(array: NDArray[Any]) -> bool:
    """In either byte order."""
    return array.dtype.kind == "u" and array.dtype.itemsize == 2


def fit_raster(raster: Raster, image_format: ImageFormat) -> Pixels:
    if 0 in raster.image.size:
        raise ValueError(f"its size is {raster.image.width} x {raster.image.height} pixels")
    render = _render_version_1 if image_format.decoder_version == 1 else _render_version_2
    image = render(raster, image_format)
    height, width = image_format.stored_size
    if image.size != (width, height):
        canvas = Image.new(image.mode, (width, height), (PADDING_VALUE,) * image_format.channels)
        canvas.paste(image, (round((width - image.width) / 2), round((height - image.height) / 2)))
        image = canvas
    return np.asarray(image).reshape(height, width, image_format.channels)


def _render_version_1(raster: Raster, image_format: ImageFormat) -> Image.Image:
    """The high byte of 16-bit samples, a white background and no colour management. Stored models depend on it."""
    image = _apply_orientation(raster.image, raster.orientation)
    if image.mode.startswith("I"):
        values = np.asarray(image).clip(0, 65535)
        eight_bits = image.mode == "I" and values.max() < 256  # 32-bit files have no fixed range
        image = Image.fromarray((values if eight_bits else values >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = composite_image(image.convert("RGBA"), "white")
    return _resize_image(image.convert(_get_mode(image_format)), image_format)


def _render_version_2(raster: Raster, image_format: ImageFormat) -> Image.Image:
    image, convert_to_srgb = raster.image, get_srgb_conversion(raster.image)
    if raster.samples is not None:
        image = Image.fromarray(scale_samples(raster.samples, image_format.white_level, invert=raster.is_white_zero))
    image = _apply_orientation(image, raster.orientation)
    if image.has_transparency_data:
        image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        alpha = image.getchannel("A")
        if alpha.getextrema() != (255, 255):
            if convert_to_srgb is not None:  # before compositing, since the background is sRGB
                image, convert_to_srgb = convert_to_srgb(image.convert("RGB")), None
                image.putalpha(alpha)
            image = composite_image(image, choose_background(image))
    mode = _get_mode(image_format)
    if convert_to_srgb is None:
        return _resize_image(_convert_mode(image, mode), image_format)
    resized = _resize_image(_convert_mode(image, "CMYK" if image.mode == "CMYK" else "RGB"), image_format)
    return _convert_mode(convert_to_srgb(resized), mode)


def _get_mode(image_format: ImageFormat) -> str:
    return "L" if image_format.channels == 1 else "RGB"


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == mode:
        return image  # Image.convert would copy it
    return (image.convert("RGB") if image.mode == "LAB" else image).convert(mode)


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_ORIENTATION_TRANSPOSES[orientation]) if orientation in _ORIENTATION_TRANSPOSES else image


def _resize_image(image: Image.Image, image_format: ImageFormat) -> Image.Image:
    """To the stored size or, with `fit="pad"`, to the largest size within it that keeps the aspect ratio."""
    height, width = image_format.stored_size
    resample = Image.Resampling[image_format.interpolation.upper()]
    if image_format.fit == "crop":
        return ImageOps.fit(image, (width, height), resample)
    if image_format.fit == "pad":  # as ImageOps.contain, which rounds the short side of a thin strip to 0
        if image.width * height > width * image.height:
            height = max(1, round(image.height / image.width * width))
        else:
            width = max(1, round(image.width / image.height * height))
    return image.resize((width, height), resample)
