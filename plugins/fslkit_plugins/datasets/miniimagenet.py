import re
from pathlib import Path
from typing import Any

import numpy as np

from fslkit import Dataset, FslError, ImageArray, Split, find_images, format_list, option, unpack
from fslkit_plugins.datasets.pickles import load_arrays

_CLASSES = {
    "train": (
        "n01532829 n01558993 n01704323 n01749939 n01770081 n01843383 n01910747 n02074367 n02089867 n02091831 "
        "n02101006 n02105505 n02108089 n02108551 n02108915 n02111277 n02113712 n02120079 n02165456 n02457408 "
        "n02606052 n02687172 n02747177 n02795169 n02823428 n02966193 n03017168 n03047690 n03062245 n03207743 "
        "n03220513 n03337140 n03347037 n03400231 n03476684 n03527444 n03676483 n03838899 n03854065 n03888605 "
        "n03908618 n03924679 n03998194 n04067472 n04243546 n04251144 n04258138 n04275548 n04296562 n04389033 "
        "n04435653 n04443257 n04509417 n04515003 n04596742 n04604644 n04612504 n06794110 n07584110 n07697537 "
        "n07747607 n09246464 n13054560 n13133613 "
    ),
    "validation": (
        "n01855672 n02091244 n02114548 n02138441 n02174001 n02950826 n02971356 n02981792 n03075370 n03417042 "
        "n03535780 n03584254 n03770439 n03773504 n03980874 n09256479 "
    ),
    "test": (
        "n01930112 n01981276 n02099601 n02110063 n02110341 n02116738 n02129165 n02219486 n02443484 n02871525 "
        "n03127925 n03146219 n03272010 n03544143 n03775546 n04146614 n04149813 n04418357 n04522168 n07613480 "
    ),
}
"""The WordNet IDs of Ravi and Larochelle's split."""
_SHORT_NAMES = {"train": "train", "validation": "val|validation", "test": "test"}
_PICKLE_PATTERN = r"mini-imagenet-cache-({0})\.pkl|miniimagenet_category_split_({0})\.pickle"
_CLASS_PATTERN = re.compile(r"n\d{8}", re.IGNORECASE)
_FILE_PATTERN = re.compile(r"[^\s,;|\"/\\]+\.(?:jpe?g|png)", re.IGNORECASE)


class MiniImageNet(Dataset):
    """100 ImageNet classes (Vinyals et al., 2016), split 64, 16 and 20 as in Ravi and Larochelle (2017)."""

    benchmark = True

    root: Path = option(
        doc="A directory or archive with the three CSV files and their images, class directories, or the usual pickles."
    )

    def load(self) -> dict[str, Split]:
        directory = unpack(self.root)
        files = [each for depth in ("*", "*/*") for each in sorted(directory.glob(depth))]
        if pickles := _find_split_files(files, _PICKLE_PATTERN, train="train|train_phase_train"):
            return {name: _read_pickle(path) for name, path in pickles.items()}
        images = sorted(find_images(directory), key=lambda path: path.name)
        if tables := _find_split_files(files, r"({0})\.csv"):
            by_name = {path.name.lower(): path for path in images}
            return {name: _read_table(path, by_name) for name, path in tables.items()}
        return _split_by_class_name(directory, images)


def _find_split_files(files: list[Path], pattern: str, **spellings: str) -> dict[str, Path]:
    files_by_split = {
        split: path
        for split, names in (_SHORT_NAMES | spellings).items()
        for path in reversed(files)
        if re.fullmatch(pattern.format(names), path.name, re.IGNORECASE)
    }
    if files_by_split and (missing := [split for split in _SHORT_NAMES if split not in files_by_split]):
        raise FslError(
            f"found {format_list(files_by_split.values())}, but no such file for {format_list(missing)}. "
            "Put it beside them."
        )
    return files_by_split


def _read_table(table: Path, images: dict[str, Path]) -> Split:
    """A row is any line that names an image and a class, so the separator and the header do not matter."""
    classes: dict[str, list[Path]] = {}
    for line in table.read_text(encoding="latin-1").replace("\0", "").splitlines():
        if file := _FILE_PATTERN.search(line):
            if file[0].lower() not in images:
                raise FslError(f"{table} lists {file[0]}, which is not in dataset.root. Put the images beside it.")
            if not (label := _CLASS_PATTERN.search(line.replace(file[0], ""))):
                raise FslError(f"{table} gives {file[0]} no class such as n01532829. Use the original file.")
            classes.setdefault(label[0].lower(), []).append(images[file[0].lower()])
    if not classes:
        raise FslError(f"{table} lists no images. Use the original file, with the columns filename and label.")
    return Split.from_files({name: sorted(classes[name], key=lambda path: path.name) for name in sorted(classes)})


def _split_by_class_name(directory: Path, images: list[Path]) -> dict[str, Split]:
    """Copies differ in what their top-level directories mean, so an image's class alone decides its split."""
    classes: dict[str, list[Path]] = {name: [] for names in _CLASSES.values() for name in names.split()}
    for path in images:
        label = _CLASS_PATTERN.match(path.parent.name) or _CLASS_PATTERN.match(path.name)
        if not label or label[0].lower() not in classes:
            raise FslError(f"{path} is of no miniImageNet class. Remove it, or use the data set 'folder'.")
        classes[label[0].lower()].append(path)
    if missing := [name for name, paths in classes.items() if not paths]:
        raise FslError(f"{directory} has no images of these classes: {format_list(missing)}. Use a complete copy.")
    return {
        split: Split.from_files({name: classes[name] for name in names.split()}) for split, names in _CLASSES.items()
    }


def _read_pickle(path: Path) -> Split:
    content: Any = load_arrays(path)
    try:
        if "class_dict" in content:
            pixels, rows = content["image_data"], content["class_dict"]
        else:
            pixels, numbers = content["data"], np.asarray(content["labels"])
            rows = {f"{path.stem} {each}": np.flatnonzero(numbers == each) for each in np.unique(numbers)}
        names, labels = sorted(rows), np.full(len(pixels), -1)
        for label, name in enumerate(names):
            labels[rows[name]] = label
        if pixels.dtype != np.uint8 or pixels.shape[3:] != (3,):
            raise ValueError(f"its images are {pixels.dtype} of shape {pixels.shape}, not uint8 [N, H, W, 3]")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FslError(f"{path} is not a miniImageNet pickle ({error!r}). Get another copy.") from error
    return Split(ImageArray(pixels), labels, names)
