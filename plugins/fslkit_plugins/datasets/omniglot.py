from collections.abc import Iterator
from itertools import tee
from pathlib import Path
from typing import Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from fslkit import (
    Dataset,
    Download,
    FslError,
    ImageFormat,
    Images,
    Split,
    find_dataset_path,
    find_images,
    list_subdirectories,
    option,
)

_BASE_URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
DOWNLOADS = {
    name: Download(f"{_BASE_URL}/{name}.zip", f"{name}.zip", f"md5:{checksum}")
    for name, checksum in (
        ("images_background", "68d2efa1b9178cc56df9314c21c6e718"),
        ("images_evaluation", "6b91aef0f799c5bb55b94e3f2daec811"),
    )
}
_VALIDATION_ALPHABETS = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")
_TEST_NAMES = (
    *("Kannada", "Keble", "Malayalam", "Manipuri", "Mongolian", "Old_Church_Slavonic_(Cyrillic)"),
    *("Oriya", "Sylheti", "Syriac_(Serto)", "Tengwar", "Tibetan", "ULOG"),
    *(f"Gurmukhi/character{number}" for number in range(42, 46)),
)


class Omniglot(Dataset):
    """Lake et al. (2015), split into 1,028, 172 and 423 characters as in Vinyals et al. (2016)."""

    benchmark = True

    root: Path | None = option(
        None, "Holds images_background and images_evaluation, zipped or not. By default, download."
    )
    rotations: Literal["all", "train", "none"] = option(
        "all", "The splits in which each rotation of a character by 90 degrees is one more class."
    )

    def is_local(self) -> bool:
        return self.root is not None or all(each.path.exists() for each in DOWNLOADS.values())

    def load(self) -> dict[str, Split]:
        characters = {
            f"{alphabet.name}/{character.name}": find_images(character)
            for name, download in DOWNLOADS.items()
            for alphabet in list_subdirectories(find_dataset_path(self.root or download.fetch(), name))
            for character in list_subdirectories(alphabet)
        }
        if not characters:
            raise FslError(f"found no alphabet/character/ directories in {self.root}. Use the original archives.")
        files: dict[str, dict[str, list[Path]]] = {"train": {}, "validation": {}, "test": {}}
        for name in sorted(characters):
            alphabet = name.partition("/")[0]
            split = (
                "test"
                if alphabet in _TEST_NAMES or name in _TEST_NAMES
                else "validation"
                if alphabet in _VALIDATION_ALPHABETS
                else "train"
            )
            files[split][name] = characters[name]
        splits = {name: Split.from_files(each) for name, each in files.items()}
        return {
            name: _add_rotated_classes(each) if self.rotations in ("all", name) else each
            for name, each in splits.items()
        }


def _add_rotated_classes(split: Split) -> Split:
    assert isinstance(split.items, Images)
    assert split.labels is not None
    names = [f"{name} turned {angle}" if angle else name for name in split.class_names for angle in (0, 90, 180, 270)]
    return Split(_RotatedImages(split.items), (4 * split.labels[:, None] + np.arange(4)).ravel(), names)


class _RotatedImages(Images):
    """Each image followed by its rotations by 90, 180 and 270 degrees."""

    def __init__(self, upright: Images) -> None:
        self.upright = upright

    def __len__(self) -> int:
        return 4 * len(self.upright)

    def compute_digests(self) -> NDArray[np.int64]:
        return (self.upright.digests[:, None] ^ np.arange(4)).ravel()

    def read(self, image_format: ImageFormat) -> Iterator[NDArray[np.uint8]]:
        transposed_format = attrs.evolve(image_format, height=image_format.width, width=image_format.height)
        images = self.upright.read(image_format)
        sources = tee(images) if transposed_format == image_format else (images, self.upright.read(transposed_format))
        for pair in zip(*sources, strict=True):
            yield from (np.rot90(pair[quarter_turns % 2], quarter_turns) for quarter_turns in range(4))
