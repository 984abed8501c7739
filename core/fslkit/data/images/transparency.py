"""Composites transparent images onto a background against which their content is visible."""

import numpy as np
from PIL import Image

_LIGHT, _VERY_LIGHT, _NEAR_WHITE = 192, 224, 245
"""Luminance thresholds."""
_TAIL_FRACTION = 0.02


def composite_image(image: Image.Image, background: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image)


def choose_background(image: Image.Image) -> str:
    """White, unless the content of the RGBA `image` would be invisible against white.

    Light objects with shading or a darker outline stay on white, like the other cut-outs in their collection.
    """
    alpha, luminance = np.asarray(image.getchannel("A")), image.convert("L")
    visible = alpha > alpha.max() // 2
    counts = np.cumsum(luminance.histogram(Image.fromarray(visible)))
    if not counts[-1]:
        return "white"
    darkest, median, lightest = np.searchsorted(
        counts, counts[-1] * np.array([_TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION])
    )
    if darkest >= min(_VERY_LIGHT, _LIGHT + lightest - darkest):
        return "black"
    if median < _NEAR_WHITE:
        return "white"
    padded = np.pad(visible, 1, constant_values=True)
    outline = visible & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])
    return "black" if 2 * (np.asarray(luminance)[outline] >= _NEAR_WHITE).sum() > outline.sum() else "white"
