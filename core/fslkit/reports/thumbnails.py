"""Encodes images as data URLs, to embed them in HTML."""

import base64
import io

from PIL import Image

from fslkit.data.images.decoding import Pixels

THUMBNAIL_SIZE = 112


def encode_data_url(subtype: str, content: bytes) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def encode_thumbnail(pixels: Pixels) -> str:
    """Return a WebP data URL of `[H, W, C]` pixels, at most `THUMBNAIL_SIZE` on each side."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    image.save(file := io.BytesIO(), "WEBP", quality=80, method=0)
    return encode_data_url("webp", file.getvalue())
