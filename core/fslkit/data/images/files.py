"""Opens image files within fslkit's size limits, and lists the pages of a TIFF file."""

import io
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import attrs
import pi_heif  # type: ignore[import-untyped, unused-ignore]
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from fslkit.base.errors import FslError

MAX_PIXEL_COUNT = 500_000_000
PAGE_SEPARATOR = "#page="
LOW_DEPTH_SUFFIXES = frozenset({".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".webp"})
"""Formats that always decode to full-range 8-bit samples."""

# Pillow also opens formats such as EPS, by running an interpreter on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "HEIF", "AVIF")
_SINGLE_PAGE_SUFFIXES = LOW_DEPTH_SUFFIXES | {".pbm", ".pgm", ".png", ".ppm"}
_MAX_PNG_METADATA_BYTES = 64 << 20
_REDUCED_RESOLUTION_OR_MASK = 0b101
"""Bits of the TIFF tag NewSubfileType."""

pi_heif.register_heif_opener()


@attrs.frozen
class Page:
    """One page of a multi-page TIFF file."""

    path: Path
    number: int
    """From 1."""
    offset: int
    """Byte offset of the page's image file directory (IFD)."""

    def __str__(self) -> str:
        return f"{self.path}{PAGE_SEPARATOR}{self.number}"


ImageSource = Path | Page


class UnreadableImageError(FslError):
    """An image cannot be decoded. `reason` is the message without the image's name."""

    def __init__(self, name: object, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


class _PillowLimits:
    """Replaces Pillow's process-wide limits while any thread decodes, and then restores the host program's values."""

    def __init__(self) -> None:
        self._lock, self._user_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._saved = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = MAX_PIXEL_COUNT, _MAX_PNG_METADATA_BYTES
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = self._saved


_PILLOW_LIMITS = _PillowLimits()


class _PageFile(io.FileIO):
    """A TIFF file whose header points at `page`, which avoids the linear walk of `Image.seek`."""

    def __init__(self, page: Page) -> None:
        super().__init__(page.path)
        signature = self.read(8)
        byte_order = "<" if signature.startswith(b"II") else ">"
        is_bigtiff = 43 in signature[2:4]
        prefix, offset_type = (signature, "Q") if is_bigtiff else (signature[:4], "I")
        self._header = prefix + struct.pack(byte_order + offset_type, page.offset)
        self.seek(0)

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        byte_count = super().readinto(buffer) or 0
        patch = self._header[start : start + byte_count]
        buffer[: len(patch)] = patch
        return byte_count


@contextmanager
def guard_decoding(name: object) -> Iterator[None]:
    """Apply fslkit's size limits, and raise any failure in the context as an `UnreadableImageError` for `name`."""
    try:
        with _PILLOW_LIMITS:
            yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImageError(name, f"it has more than {MAX_PIXEL_COUNT:,} pixels; downscale it") from error
    except UnidentifiedImageError as error:
        reason = "cannot identify image file; it is damaged, or its format or sample type is not supported"
        raise UnreadableImageError(name, reason) from error
    except Exception as error:  # a damaged file can make a decoder raise nearly anything
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImageError(name, reason) from error


@contextmanager
def open_image(source: ImageSource) -> Iterator[Image.Image]:
    """Open `source` without decoding it. The context runs under `guard_decoding`."""
    with guard_decoding(source), ExitStack() as stack:
        file = stack.enter_context(io.BufferedReader(_PageFile(source))) if isinstance(source, Page) else source
        image = stack.enter_context(Image.open(file, formats=_FORMATS))
        if image.width * image.height > MAX_PIXEL_COUNT:
            raise Image.DecompressionBombError
        yield image


def get_source_path(source: ImageSource) -> Path:
    return source.path if isinstance(source, Page) else source


def list_pages(path: ImageSource) -> list[ImageSource]:
    """The pages of a multi-page TIFF file, or `[path]` for any other file, including an unreadable one."""
    if isinstance(path, Page) or path.suffix.lower() in _SINGLE_PAGE_SUFFIXES:
        return [path]
    try:
        with open_image(path) as image:
            offsets = find_page_offsets(image)
    except UnreadableImageError:
        return [path]  # decoding reports the error
    return [Page(path, number, offset) for number, offset in enumerate(offsets, 1)] if len(offsets) > 1 else [path]


def find_page_offsets(image: Image.Image) -> list[int]:
    """IFD offsets of a newly opened TIFF's pages, without thumbnails, pyramid levels and masks. Empty for others."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return []
    assert image.fp is not None
    image.fp.seek(0)
    header = image.fp.read(16)
    directory = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == 43 else header[:8])
    offsets, visited, page_size = list[int](), set[int](), (0, 0)
    while (offset := directory.next) and offset not in visited:
        visited.add(offset)
        image.fp.seek(offset)
        directory.load(image.fp)
        size = directory.get(ExifTags.Base.ImageWidth, 0), directory.get(ExifTags.Base.ImageLength, 0)
        subfile_type = directory.get(ExifTags.Base.NewSubfileType, 0)
        is_page = not subfile_type & _REDUCED_RESOLUTION_OR_MASK and directory.get(ExifTags.Base.SubfileType) != 2
        # Slide scanners do not flag pyramid levels, but store them tiled.
        if is_page and not (ExifTags.Base.TileWidth in directory and _is_downscaled(size, page_size)):
            offsets.append(offset)
            page_size = size
    return offsets


def _is_downscaled(size: tuple[int, int], full_size: tuple[int, int]) -> bool:
    (width, height), (full_width, full_height) = size, full_size
    return width < full_width and abs(width * full_height - height * full_width) <= full_width + full_height


def find_page(name: Path) -> Page | None:
    """The page that `name` refers to, if it has the form of `str(page)`."""
    file_name, _, number = str(name).rpartition(PAGE_SEPARATOR)
    pages = list_pages(Path(file_name)) if file_name else []
    return next((page for page in pages if isinstance(page, Page) and str(page.number) == number), None)
