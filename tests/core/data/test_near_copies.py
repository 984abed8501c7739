import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy.ndimage import gaussian_filter

from fslkit.data.copies import grouping as near_copies
from fslkit.data.copies import search as copy_search
from fslkit.data.copies.grouping import (
    SIGNATURE_FORMAT,
    compute_signature,
    compute_signatures,
    group_copies,
    match_copies,
)
from fslkit.data.images.decoding import fit_image
from fslkit.data.items import ImageArray


def draw_photo(seed, size=96):
    """Random RGB content with the falling spectrum of a photograph."""
    noise = np.random.default_rng(seed).normal(size=(size, size, 3)) * 0.4
    noise += np.random.default_rng([seed, 1]).normal(size=(size, size, 1))
    field = sum(gaussian_filter(noise, (sigma, sigma, 0)) * sigma for sigma in (size / 64, size / 24, size / 10))
    return Image.fromarray((128 + 40 * field / field.std()).clip(0, 255).astype(np.uint8))


def add_noise(image, seed, sigma=4):
    noisy = np.random.default_rng(seed).normal(np.asarray(image), sigma)
    return Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))


def encode_jpeg(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=60)
    return Image.open(buffer)


def draw_timestamp_bar(image):
    image = image.copy()
    image.paste("black", (0, 86, 96, 96))
    ImageDraw.Draw(image).text((2, 85), "12:30", "white")
    return image


def stack_signatures(images):
    return np.stack([compute_signature(fit_image(image, SIGNATURE_FORMAT)) for image in images])


TRANSFORMATIONS = {
    "identical": lambda image: image,
    "jpeg": encode_jpeg,
    "resized": lambda image: image.resize((61, 50)),
    "dimmed": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.4),
    "gamma": lambda image: image.point(lambda value: 255 * (value / 255) ** 0.7),
    **{each.name: lambda image, each=each: image.transpose(each) for each in Image.Transpose},
    "noise": lambda image: add_noise(image, 99, 8),
    "shifted": lambda image: image.rotate(0, translate=(4, -2)),
    "rotated": lambda image: image.rotate(3, Image.Resampling.BILINEAR),
    "zoomed": lambda image: ImageOps.crop(image, 3),
    "blurred": lambda image: encode_jpeg(image.filter(ImageFilter.GaussianBlur(1.5))),
    "tiny": lambda image: image.resize((20, 20)),
    "rotated by 5 degrees": lambda image: image.rotate(5, Image.Resampling.BILINEAR),
    "cropped at a corner": lambda image: image.crop((10, 10, 96, 96)),
    "cropped to 4:3": lambda image: ImageOps.fit(image, (96, 72)),
    "letterboxed": lambda image: ImageOps.pad(image, (128, 96)),
    "timestamp bar": draw_timestamp_bar,
    "burst": lambda image: encode_jpeg(add_noise(ImageOps.mirror(image).crop((4, 1, 95, 93)), 99)),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_copy_is_grouped_with_its_original_only(name):
    originals = [draw_photo(seed) for seed in range(6)]
    signatures = stack_signatures([*originals, *map(TRANSFORMATIONS[name], originals)])
    assert group_copies(signatures).tolist() == [*range(6), *range(6)]
    assert match_copies(signatures[6:], signatures[:3]).tolist() == [True] * 3 + [False] * 3


def test_mirror_images_are_joined_only_under_one_label():
    signatures = stack_signatures([photo := draw_photo(0), ImageOps.mirror(photo), encode_jpeg(photo)])
    assert group_copies(signatures, ["left", "right", "left"]).tolist() == [0, 1, 0]
    assert group_copies(signatures, ["left", "left", "right"]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["cropped to 4:3", "letterboxed", "timestamp bar"])
def test_crops_and_bars_are_not_joined_across_labels(name):
    signatures = stack_signatures([photo := draw_photo(0), TRANSFORMATIONS[name](photo)])
    assert group_copies(signatures, ["plain", "edited"]).tolist() == [0, 1]


def test_periodic_textures_with_other_phases_are_not_copies():
    images = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        rows, columns = (np.indices((96, 96)) - rng.uniform(40, 56, (2, 1, 1))) / rng.uniform(2.8, 3.2)
        wave = (np.cos(rows), np.cos(rows) * np.cos(columns), np.cos(np.hypot(rows, columns)))[seed % 3]
        images.append(add_noise(Image.fromarray((128 + 60 * wave).astype(np.uint8)), seed, 12))
    assert group_copies(stack_signatures(images)).tolist() == list(range(60))


def test_flat_images_and_recoloured_shapes_are_not_copies():
    colours = ["red", "darkred", "blue", "green", "white", "black", "grey", (130, 130, 130)]
    images = [Image.new("RGB", (64, 64), colour) for colour in colours]
    images += [add_noise(image, seed, 2) for seed, image in enumerate(images[:4] + images[6:])]
    for colour in ("red", "blue", "green", "black"):
        images.append(Image.new("RGB", (64, 64), "white"))
        ImageDraw.Draw(images[-1]).ellipse((12, 12, 50, 50), colour)
    assert group_copies(stack_signatures(images)).tolist() == list(range(len(images)))


@pytest.mark.parametrize("jitter", [0, 2])
@pytest.mark.parametrize("defect_size", [1, 3, 8, 16])
def test_fixed_camera_frames_are_not_joined_across_labels(defect_size, jitter):
    scene, rng, images = draw_photo(0, 192), np.random.default_rng(0), []
    for index in range(16):
        frame = scene.rotate(0, translate=rng.integers(-jitter, jitter + 1, 2).tolist())
        if index >= 8:
            frame.paste("black", (*(corner := rng.integers(30, 160, 2)), *(corner + defect_size)))
        images.append(add_noise(frame, index))
    groups = group_copies(stack_signatures(images), [0] * 8 + [1] * 8)
    assert groups[:8].tolist() == list(range(8))
    assert groups[8:].min() == 8


def test_many_copies_form_one_group_with_linear_verification(monkeypatch):
    variants = [transform(draw_photo(0)) for transform in TRANSFORMATIONS.values()]
    signatures = stack_signatures([*variants, draw_photo(1)]).repeat(60, axis=0)
    signatures[np.arange(len(signatures)), np.arange(len(signatures)) % 60 + 400] ^= 1
    pair_counts, verify_pairs = [], near_copies.verify_pairs
    monkeypatch.setattr(
        near_copies, "verify_pairs", lambda *pairs: pair_counts.append(len(pairs[0])) or verify_pairs(*pairs)
    )
    assert group_copies(signatures).tolist() == [0] * (len(signatures) - 60) + [len(signatures) - 60] * 60
    assert sum(pair_counts) < 3 * len(signatures)


def test_inverted_file_search_finds_the_copies(monkeypatch):
    monkeypatch.setattr(copy_search, "_MAX_EXHAUSTIVE_COUNT", 10)
    monkeypatch.setattr(copy_search, "_REFERENCES_PER_CELL", 4)
    originals = [draw_photo(seed) for seed in range(50)]
    signatures = stack_signatures([*originals, *(encode_jpeg(ImageOps.mirror(each)) for each in originals)])
    assert group_copies(signatures).tolist() == [*range(50), *range(50)]
    assert match_copies(signatures[50:], signatures[:40]).tolist() == [True] * 40 + [False] * 10


def test_cached_signatures_equal_those_of_images_in_memory():
    images = [draw_photo(seed) for seed in range(3)]
    signatures = compute_signatures(ImageArray(np.stack(images)))
    assert np.array_equal(signatures, stack_signatures(images))
    assert (group_copies(signatures[:0]).tolist(), group_copies(signatures[:1]).tolist()) == ([], [0])
    assert match_copies(signatures, signatures[:0]).tolist() == [False] * 3
    assert match_copies(signatures, signatures).tolist() == [True] * 3
