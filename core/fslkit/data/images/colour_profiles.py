"""Converts pixels with an ICC profile or a PNG gamma value to sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product

import numpy as np
from PIL import Image, ImageCms

Conversion = Callable[[Image.Image], Image.Image]
"""From an RGB or CMYK image to an RGB image in sRGB."""

_SRGB_GAMMA, _GAMMA_TOLERANCE = 1 / 2.2, 0.01
_PROBE_VALUES = (0, 16, 64, 128, 192, 255)
_IDENTITY_TOLERANCE = 2
"""A profile that changes no probe colour by more than this many 8-bit steps is a variant of sRGB."""


def get_srgb_conversion(image: Image.Image) -> Conversion | None:
    """None if `image` is already sRGB or its profile is unusable, which viewers also treat as sRGB."""
    if isinstance(profile := image.info.get("icc_profile"), bytes) and image.mode != "LAB":
        return _build_profile_conversion(profile, image.mode == "CMYK")
    gamma = image.info.get("gamma")
    if isinstance(gamma, float) and gamma > 0 and "srgb" not in image.info:
        return _build_gamma_conversion(gamma)
    return None


@lru_cache(maxsize=16)
def _build_profile_conversion(profile_bytes: bytes, is_cmyk: bool) -> Conversion | None:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(profile_bytes))
        mode = "CMYK" if is_cmyk else "L" if profile.profile.xcolor_space == "GRAY" else "RGB"
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    if is_cmyk:
        return transform.apply
    if mode == "L":
        ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
        return _build_curve_conversion(np.asarray(transform.apply(ramp))[0, :, 1].tolist())
    probe = np.array([list(product(_PROBE_VALUES, repeat=3))], np.uint8)
    difference = np.asarray(transform.apply(Image.fromarray(probe))).astype(int) - probe
    return None if np.abs(difference).max() <= _IDENTITY_TOLERANCE else transform.apply


@lru_cache(maxsize=16)
def _build_gamma_conversion(gamma: float) -> Conversion | None:
    if abs(gamma - _SRGB_GAMMA) < _GAMMA_TOLERANCE:
        return None
    linear = np.linspace(0, 1, 256) ** (1 / gamma)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return _build_curve_conversion(np.rint(255 * encoded).astype(int).tolist())


def _build_curve_conversion(curve: list[int]) -> Conversion:
    return partial(Image.Image.point, lut=3 * curve)
