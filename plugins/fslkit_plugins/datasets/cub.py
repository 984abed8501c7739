from pathlib import Path
from typing import Literal

import numpy as np

from fslkit import Dataset, Download, FslError, Split, find_dataset_path, option

DOWNLOAD = Download(
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
    "CUB_200_2011.tgz",
    "md5:97eceeb196236b17998738112f37df78",
)
_HELD_OUT_CLASSES = {
    "standard": {
        "validation": (
            "2 12 13 17 19 21 22 26 27 30 41 45 46 55 61 63 64 65 67 68 74 80 82 89 97 105 109 111 122 "
            "124 125 131 133 134 137 140 143 145 148 152 155 157 164 169 170 177 179 194 195 199 "
        ),
        "test": (
            "1 4 6 8 9 14 23 29 31 33 34 35 36 37 38 43 49 51 53 66 72 79 83 84 86 91 95 96 98 101 102 "
            "103 112 114 119 121 130 135 138 147 156 163 165 166 180 183 185 186 187 197 "
        ),
    },
    "proposed": {
        "validation": (
            "5 7 9 18 29 34 36 48 51 56 59 61 63 64 66 69 73 74 76 80 83 86 89 100 109 114 116 117 118 "
            "121 128 140 141 144 150 151 153 155 158 162 174 177 179 182 184 189 192 194 195 198 "
        ),
        "test": (
            "4 12 23 26 28 31 33 43 45 49 52 55 70 72 77 84 87 91 94 97 98 103 104 111 113 119 123 124 "
            "127 130 132 136 138 139 143 148 156 157 161 163 164 165 168 169 173 180 188 190 191 200 "
        ),
    },
}
"""Class numbers, as in classes.txt. The other 100 classes train."""


class Cub(Dataset):
    """Caltech-UCSD Birds (Wah et al., 2011), with 312 attributes for each class, each from 0 to 1."""

    benchmark = True

    root: Path | None = option(None, "CUB_200_2011.tgz, or its directory. By default, download.")
    split: Literal["proposed", "standard"] = option(
        "proposed", "proposed (Xian et al.) tests on no ImageNet-1k class. standard is Akata et al.'s."
    )

    def is_local(self) -> bool:
        return self.root is not None or DOWNLOAD.path.exists()

    def load(self) -> dict[str, Split]:
        located = find_dataset_path(self.root or DOWNLOAD.fetch(), "image_class_labels.txt", "CUB_200_2011")
        directory = located if located.is_dir() else located.parent
        try:
            names, labels = (
                _read_numbered_lines(directory / "classes.txt"),
                _read_numbered_lines(directory / "image_class_labels.txt"),
            )
            files: dict[str, list[Path]] = {number: [] for number in names}
            for image, path in _read_numbered_lines(directory / "images.txt").items():
                files[labels[image]].append(directory / "images" / path)
            attributes = np.loadtxt(directory / "attributes" / "class_attribute_labels_continuous.txt", ndmin=2) / 100
            class_attributes = {number: attributes[int(number) - 1] for number in names}
            attribute_names = _read_attribute_names(directory, attributes.shape[1])
        except (OSError, ValueError, LookupError) as error:
            raise FslError(
                f"{directory} is an incomplete copy of CUB ({error!r}). Use the original archive."
            ) from error
        split_by_number = {
            number: name for name, numbers in _HELD_OUT_CLASSES[self.split].items() for number in numbers.split()
        }
        splits = {}
        for name in ("train", "validation", "test"):
            numbers = [number for number in names if split_by_number.get(number, "train") == name]
            table = np.array([class_attributes[number] for number in numbers])
            class_files = {names[number]: files[number] for number in numbers}
            splits[name] = Split.from_files(class_files, table, attribute_names)
        return splits


def _read_attribute_names(directory: Path, attribute_count: int) -> list[str]:
    """Read attributes.txt, which the official archive has beside `directory`. Empty if the copy lacks it."""
    for parent in (directory / "attributes", directory, directory.parent):
        if (path := parent / "attributes.txt").is_file() and len(
            names := _read_numbered_lines(path)
        ) == attribute_count:
            return [names[str(number)] for number in range(1, attribute_count + 1)]
    return []


def _read_numbered_lines(path: Path) -> dict[str, str]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return dict(line.strip().split(maxsplit=1) for line in lines if line.strip())
