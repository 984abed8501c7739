"""Measures near-copy detection: false matches, recall by transformation, and time.

    python benchmarks/near_copies.py DATA_DIRECTORY [--scale 200000]

DATA_DIRECTORY holds `omniglot/*.zip` and `domains/*.zip`.
"""

import argparse
import io
import resource
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from fslkit.data.copies.grouping import SIGNATURE_FORMAT, SIGNATURE_LENGTH, Signatures, compute_signature, group_copies
from fslkit.data.images.decoding import fit_image

SAMPLE_SIZE = 40
TRANSFORMATIONS_PER_GROUPING = 7
OMNIGLOT_SUBSET_SIZE = 10_000
"""The most images whose crops are searched."""
Transformation = Callable[[Image.Image, np.random.Generator], Image.Image]


def encode_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def add_noise(image: Image.Image, rng: np.random.Generator, sigma: float) -> Image.Image:
    pixels = np.asarray(image)
    return Image.fromarray((pixels + sigma * rng.standard_normal(pixels.shape, np.float32)).clip(0, 255).astype("u1"))


def crop_edges(image: Image.Image, fractions: Iterable[float]) -> Image.Image:
    return ImageOps.crop(image, tuple(round(a * b) for a, b in zip(fractions, image.size * 2, strict=True)))


def simulate_burst(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    frame = crop_edges(image.rotate(rng.uniform(-2, 2), Image.Resampling.BICUBIC), rng.uniform(0, 0.04, 4))
    return encode_jpeg(add_noise(ImageEnhance.Brightness(frame).enhance(rng.uniform(0.9, 1.1)), rng, 4), 85)


def draw_timestamp_bar(image: Image.Image, _: np.random.Generator) -> Image.Image:
    image, top = image.copy(), round(0.9 * image.height)
    image.paste("black", (0, top, *image.size))
    ImageDraw.Draw(image).text((2, top), "2024-05-17 12:30", "white", font_size=0.07 * min(image.size))
    return image


TRANSFORMATIONS: dict[str, Transformation] = {
    "JPEG quality 50": lambda image, _: encode_jpeg(image, 50),
    "half size": lambda image, _: image.resize((image.width // 2, image.height // 2)),
    "blur, 1% of the width": lambda image, _: image.filter(ImageFilter.GaussianBlur(0.01 * image.width)),
    "brightness 0.6": lambda image, _: ImageEnhance.Brightness(image).enhance(0.6),
    "contrast 1.3": lambda image, _: ImageEnhance.Contrast(image).enhance(1.3),
    "gamma 0.7": lambda image, _: image.point(lambda value: 255 * (value / 255) ** 0.7),
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "quarter turn": lambda image, _: image.transpose(Image.Transpose.ROTATE_90),
    "noise, sigma 8": lambda image, rng: add_noise(image, rng, 8),
    "shift 4%": lambda image, _: image.rotate(0, translate=(round(0.04 * image.width), round(0.02 * image.height))),
    "zoom 6%": lambda image, _: crop_edges(image, [0.03] * 4),
    "rotation 3 degrees": lambda image, _: image.rotate(3, Image.Resampling.BILINEAR),
    "rotation 5 degrees": lambda image, _: image.rotate(5, Image.Resampling.BILINEAR),
    "crop 3% at left and top": lambda image, _: crop_edges(image, [0.03, 0.03, 0, 0]),
    "crop 10% at left and top": lambda image, _: crop_edges(image, [0.1, 0.1, 0, 0]),
    "crop to 90%": lambda image, rng: crop_edges(image, np.concatenate([start := rng.uniform(0, 0.1, 2), 0.1 - start])),
    "centre crop to 75% of the height": lambda image, _: crop_edges(image, [0, 0.125, 0, 0.125]),
    "burst frame": simulate_burst,
    "timestamp bar": draw_timestamp_bar,
    "padding to 133% of the width": lambda image, _: ImageOps.pad(image, (image.width * 4 // 3, image.height)),
    "padding to 178% of the width": lambda image, _: ImageOps.pad(image, (image.width * 16 // 9, image.height)),
}


def read_archives(paths: Iterable[Path]) -> Iterator[Image.Image]:
    for path in paths:
        with zipfile.ZipFile(path) as archive:
            for name in sorted(archive.namelist()):
                if Path(name).suffix.lower() in (".jpg", ".png", ".ppm"):
                    yield Image.open(io.BytesIO(archive.read(name)))


def stack_signatures(images: Iterable[Image.Image]) -> Signatures:
    return np.stack([compute_signature(fit_image(image, SIGNATURE_FORMAT)) for image in images])


def count_matched_images(signatures: Signatures) -> int:
    groups = group_copies(signatures)
    return int((np.bincount(groups)[groups] > 1).sum())


def measure_recalls(images: list[Image.Image], signatures: Signatures) -> list[float]:
    """For each transformation, the fraction of copies that join their original's group, among all of `signatures`.

    Several transformations share one grouping, each on its own sample of the images.
    """
    transforms, rng, recalls = list(TRANSFORMATIONS.values()), np.random.default_rng(0), []
    for start in range(0, len(transforms), TRANSFORMATIONS_PER_GROUPING):
        batch = transforms[start : start + TRANSFORMATIONS_PER_GROUPING]
        indices = np.linspace(0, len(images) - 1, SAMPLE_SIZE * len(batch)).astype(int)
        copies = stack_signatures(
            transform(images[index].convert("RGB"), rng) for index, transform in zip(indices, cycle(batch))
        )
        groups = group_copies(np.concatenate([signatures, copies]))
        recalls += (groups[len(signatures) :] == groups[indices]).reshape(SAMPLE_SIZE, -1).mean(axis=0).tolist()
    return recalls


def measure_scaling(images: list[Image.Image], image_count: int) -> None:
    """Groups 3 x 3 mosaics of 20 x 20 `images`. 2.5% are burst frames of one mosaic, and 1% of one mosaic each."""
    rng, tiles = np.random.default_rng(0), np.stack(images)
    pair_count, burst_count = image_count // 100, image_count // 40
    layouts = rng.integers(len(tiles), size=(image_count - pair_count - burst_count, 3, 3))

    def build_mosaic(index: int) -> np.ndarray:
        return tiles[layouts[index]].swapaxes(1, 2).reshape(60, 60, 3)

    signatures = np.empty((image_count, SIGNATURE_LENGTH), np.uint8)
    for index in range(len(layouts)):
        signatures[index] = compute_signature(build_mosaic(index))
    sources = np.concatenate([np.arange(pair_count), np.full(burst_count, pair_count)])
    frames = (simulate_burst(Image.fromarray(build_mosaic(index)), rng) for index in sources)
    signatures[len(layouts) :] = stack_signatures(frames)
    start_time, start_memory = time.process_time(), get_peak_megabytes()
    groups = group_copies(signatures)
    seconds, joined = time.process_time() - start_time, groups[len(layouts) :] == groups[sources]
    print(
        f"{image_count} images: {seconds:.0f} CPU s, peak memory {start_memory} to {get_peak_megabytes()} MB, "
        f"{joined[:pair_count].mean():.1%} of {pair_count} pairs, {joined[pair_count:].mean():.1%} of {burst_count} "
        f"copies of one, {len(layouts) - len(np.unique(groups[: len(layouts)]))} false matches"
    )


def get_peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--scale", type=int, metavar="IMAGE_COUNT", help="Only time the grouping of this many images.")
    arguments = parser.parse_args()
    domains = sorted(arguments.data_directory.glob("domains/*.zip"))
    if arguments.scale:
        measure_scaling([image.convert("RGB").resize((20, 20)) for image in read_archives(domains)], arguments.scale)
        return
    recalls = []
    for path in domains:
        signatures = stack_signatures(images := list(read_archives([path])))
        print(f"{path.stem}: {count_matched_images(signatures)} of {len(images)} images matched", flush=True)
        recalls.append(measure_recalls(images, signatures))
    print("| Recall (%) |", " | ".join(path.stem for path in domains), "|")
    for name, row in zip(TRANSFORMATIONS, np.transpose(recalls), strict=True):
        print(f"| {name} |", " | ".join(f"{100 * value:.0f}" for value in row), "|")
    start_time = time.process_time()
    signatures = stack_signatures(read_archives(sorted(arguments.data_directory.glob("omniglot/*.zip"))))
    decoded_time = time.process_time()
    print(
        f"Omniglot: {count_matched_images(signatures)} of {len(signatures)} images matched. CPU seconds: "
        f"{decoded_time - start_time:.0f} for signatures, {time.process_time() - decoded_time:.0f} for grouping"
    )
    start_time, count = time.process_time(), count_matched_images(signatures[:OMNIGLOT_SUBSET_SIZE])
    print(f"Its first {OMNIGLOT_SUBSET_SIZE}: {count} matched, in {time.process_time() - start_time:.0f} CPU seconds")


if __name__ == "__main__":
    main()
