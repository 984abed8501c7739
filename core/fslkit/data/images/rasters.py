"""Decoded images at full precision, with the metadata that decides how they are displayed."""

import sys
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

_DEEP_COLOUR_RAW_MODES = {
    f"{bands};16{byte_order}" for bands in ("RGB", "RGBA", "RGBX", "LA") for byte_order in ("B", "L", "N")
}
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_UNSIGNED, _SIGNED = (1,), (2,)
"""Values of the TIFF tag SampleFormat."""


@attrs.frozen(eq=False)
class Raster:
    image: Image.Image
    """Loaded, as Pillow decodes it."""
    orientation: int = 1
    """The EXIF orientation."""
    samples: NDArray[Any] | None = None
    """`[H, W]` or `[H, W, C]`, if the image has more than 8 bits a sample or signed samples. C is 2 or 4 with alpha."""
    is_white_zero: bool = False
    """Whether `samples` are displayed inverted."""


def load_raster(image: Image.Image) -> Raster:
    """Decode the current frame of `image`. `Raster.image` may be `image` itself."""
    tags = getattr(image, "tag_v2", {})
    sample_format = tags.get(ExifTags.Base.SampleFormat, _UNSIGNED) if tags else None
    samples = None
    if _has_deep_colour(image):
        image, samples = _load_deep_colour(image)
    image.load()
    if image.mode.startswith(("I", "F")):
        samples = np.asarray(image)
        if image.mode == "I" and sample_format == _UNSIGNED:
            samples = samples.view(np.uint32)
        elif sample_format == _SIGNED and tags.get(ExifTags.Base.BitsPerSample) == (16,):
            samples = samples.astype(np.int16)
    elif image.mode == "L" and sample_format == _SIGNED:
        samples = np.asarray(image).view(np.int8)
    return Raster(image, _read_orientation(image), samples, tags.get(ExifTags.Base.PhotometricInterpretation) == 0)


def has_deep_samples(image: Image.Image) -> bool:
    """Whether `image` has more than 8 bits a sample. It decodes nothing."""
    return image.mode.startswith(("I", "F")) or _has_deep_colour(image)


def _read_orientation(image: Image.Image) -> int:
    # Not ImageOps.exif_transpose, which also rewrites the other tags, and fails on a mistyped one.
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1) + 0)
    except Exception:  # viewers ignore malformed EXIF data, on which the parser can raise nearly anything
        return 1


def _has_deep_colour(image: Image.Image) -> bool:
    """Whether `image` is a 16-bit colour file that is not yet loaded. Pillow loads only the high byte of those."""
    if image.format not in ("PNG", "TIFF", "PPM") or not (tiles := getattr(image, "tile", None)):
        return False
    if tiles[0].codec_name == "ppm":
        return image.mode == "RGB" and tiles[0].args[-1] == 65535
    raw_mode = _get_raw_mode(tiles[0])
    return raw_mode in _DEEP_COLOUR_RAW_MODES or raw_mode[:4] == "R;16"  # the first plane of a planar TIFF


def _get_raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])


def _load_deep_colour(image: Any) -> tuple[Image.Image, NDArray[np.uint16] | None]:
    """Return Pillow's 8-bit decoding and the uint16 samples. `image` stays unloaded, so that it can be read again."""
    tile, (width, height) = image.tile[0], image.size
    loaded = _reopen_image(image)
    high_bytes = np.asarray(loaded)
    if tile.codec_name == "ppm":
        image.fp.seek(tile.offset)
        return loaded, np.frombuffer(image.fp.read(6 * width * height), ">u2").reshape(height, width, 3)
    if _get_raw_mode(tile) == "LA;16B":
        return loaded, np.asarray(_reopen_image(image, "RGBA")).view(">u2")
    if tile.codec_name == "libtiff" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:
        if high_bytes[..., :3].max() < 64:  # libtiff's planar decoder ignores the raw mode
            raise ValueError(
                "a compressed planar TIFF with under 16 significant bits; save it with interleaved samples"
            )
        return loaded, None
    low_bytes = np.asarray(_reopen_image(image, swap_bytes=True))
    return loaded, high_bytes.astype(np.uint16) << 8 | low_bytes


def _reopen_image(image: Any, raw_mode: str | None = None, *, swap_bytes: bool = False) -> ImageFile.ImageFile:
    """Decode the current frame of `image` again, with another `raw_mode` or with the opposite byte order."""
    reopened: Any = Image.open(image.fp, formats=[image.format])
    reopened.seek(image.tell())
    for index, tile in enumerate(reopened.tile):
        mode = raw_mode or _get_raw_mode(tile)
        mode = mode[:-1] + _OPPOSITE_BYTE_ORDER[mode[-1]] if swap_bytes else mode
        reopened.tile[index] = tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))
    reopened.load()
    return reopened  # type: ignore[no-any-return]
