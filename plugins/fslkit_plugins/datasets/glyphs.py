import string
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from fslkit import Dataset, ImageArray, Split
from fslkit_plugins.datasets.class_splits import split_classes

# Letters that look like a Latin one are left out, or one shape would be in two splits.
_CHARACTERS = (
    string.ascii_uppercase + "abdefghijkmnpqrty23456789"
    "ΓΔΘΛΞΠΣΦΨΩαβγδεζηθλμξπςστφψω"
    "БДЖЗИЙЛЦЧШЩЪЫЭЮЯЂЉЊЋЏ"
    "!#$%&(*+<=>?@[]{}~£¥§©«®±¶¿ÆÐØÞßæð÷œ†‡€"
)  # fmt: skip
_FONTS = (
    *(f"DejaVuSans{width}{style}" for width in ("", "Mono") for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
)
_SIDE = 56


class Glyphs(Dataset):
    """A demo set, not a benchmark: each class is a character in 16 fonts, rotated and shifted at random."""

    benchmark = True

    def load(self) -> dict[str, Split]:
        font_directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
        fonts = [
            ImageFont.truetype(font_directory / f"{name}.ttf", 38, layout_engine=ImageFont.Layout.BASIC)
            for name in _FONTS
        ]
        rng = np.random.default_rng(0)
        splits = {}
        for name, characters in split_classes(list(_CHARACTERS), {"test": 25, "validation": 20}, seed=0).items():
            pixels = np.stack([_draw_glyph(character, font, rng) for character in characters for font in fonts])
            splits[name] = Split(ImageArray(pixels), np.arange(len(characters)).repeat(len(fonts)), characters)
        return splits


def _draw_glyph(character: str, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> NDArray[np.uint8]:
    image = Image.new("L", (_SIDE, _SIDE), "white")
    x, y = _SIDE // 2 + rng.integers(-4, 5, 2)
    ImageDraw.Draw(image).text((x, y), character, font=font, anchor="mm")
    return np.asarray(image.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR, fillcolor="white"))
