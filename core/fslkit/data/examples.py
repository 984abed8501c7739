"""The labelled images that a model is fitted to."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from fslkit.base.errors import FslError, format_list
from fslkit.base.events import emit_notice
from fslkit.data.image_inputs import ImageInput, ImageInputs, iterate_images, report_skipped_files
from fslkit.data.images.files import PAGE_SEPARATOR, ImageSource, Page, get_source_path
from fslkit.data.labels import Label, convert_labels
from fslkit.data.layouts import read_layout
from fslkit.data.tables.image_paths import is_image_file, is_image_name
from fslkit.data.tables.label_files import read_labelled_paths

LabelledInputs: TypeAlias = "ImageInputs | Mapping[Any, Any]"
LabelledImages: TypeAlias = "list[tuple[ImageInput, Label]]"

MAX_EXAMPLES, MAX_CLASSES = 200_000, 20_000
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def read_examples(examples: LabelledInputs, labels: Iterable[object] | None) -> LabelledImages:
    """Read class directories, a CSV file, a mapping from each class to its images, or images with `labels`.

    The labels are all `int` if they were given as whole numbers in Python, and otherwise all `str`.
    """
    skipped = Counter[str]()
    if labels is not None:
        pairs = _pair_with_labels(examples, labels, skipped)
    elif (
        isinstance(examples, Mapping)
        and examples
        and all(_is_image_path(key) and is_image_file(Path(key).expanduser()) for key in examples)
    ):
        pairs = _pair_with_labels(list(examples), list(examples.values()), skipped)
    elif isinstance(examples, Mapping):
        pairs = _read_class_mapping(examples, skipped)
    elif not isinstance(examples, str | PathLike):
        raise FslError("These images have no labels. Pass labels too, or a mapping from each class to its images.")
    elif (path := Path(examples).expanduser()).suffix.lower() in _TABLE_SUFFIXES and not path.is_dir():
        pairs = [(image, label) for file, label in read_labelled_paths(path) for image in iterate_images(file)]
    else:
        layout = read_layout(path, skipped)
        if len(layout.splits) > 1:
            emit_notice(
                f"Pooling the splits {format_list(layout.splits)}: the directories inside them are the classes."
            )
        pairs = [(image, name) for name, files in layout.classes.items() for image in iterate_images(files)]
    report_skipped_files(skipped)
    if len(pairs) > MAX_EXAMPLES or len({name for _, name in pairs}) > MAX_CLASSES:
        raise FslError(f"The limit is {MAX_EXAMPLES:,} examples in {MAX_CLASSES:,} classes. Use fewer.")
    return pairs


def _is_image_path(value: object) -> bool:
    return isinstance(value, str | PathLike) and is_image_name(str(Path(value)))


def _read_class_mapping(classes: Mapping[Any, ImageInputs], skipped: Counter[str]) -> LabelledImages:
    pairs: LabelledImages = []
    for label, inputs in zip(convert_labels(list(classes)), classes.values(), strict=True):
        if not (images := list(iterate_images(inputs, skipped))):
            raise FslError(f"The class '{label}' has no images. Add some, or remove it.")
        pairs += [(image, label) for image in images]
    return pairs


def _pair_with_labels(inputs: LabelledInputs, labels: Any, skipped: Counter[str]) -> LabelledImages:
    """`labels` has one entry for each image or for each file, or is keyed by path."""
    if isinstance(inputs, Mapping):
        raise FslError("examples is a mapping, whose keys are already the labels. Pass a list of images, or no labels.")
    images = list(iterate_images(inputs, skipped))
    files = [image for image in images if isinstance(image, Path | Page)]
    if hasattr(labels, "to_dict") and len(files) == len(images) and all(map(_is_image_path, labels.keys())):
        labels = labels.to_dict()  # a pandas Series whose index holds the paths
    if isinstance(labels, Mapping):
        if len(files) != len(images):
            raise FslError("labels is a mapping from paths, but some images are in memory. Pass labels as a list.")
        labels = _look_up_labels(files, labels)
    elif isinstance(inputs, set | frozenset):
        raise FslError("examples is a set, which has no order to match labels to. Pass a list.")
    values = convert_labels(labels)
    if len(values) == len(images):
        return list(zip(images, values, strict=True))
    file_numbers = list(accumulate(not isinstance(each, Page) or each.number == 1 for each in images))
    if not file_numbers or (file_numbers[0], file_numbers[-1]) != (1, len(values)):
        raise FslError(f"There are {len(images)} images and {len(values)} labels. Pass one label for each image.")
    return [(image, values[number - 1]) for image, number in zip(images, file_numbers, strict=True)]


def _look_up_labels(sources: list[ImageSource], labels: Mapping[Any, object]) -> list[object]:
    """A key is a path to the file, or the trailing components of its path if those match no other file."""
    if invalid := [key for key in labels if not isinstance(key, str | PathLike)]:
        raise FslError(f"labels is a mapping with the key {invalid[0]!r}. Use image paths as its keys, or pass a list.")
    by_path = {os.path.abspath(Path(key).expanduser()): key for key in labels}  # noqa: PTH100
    by_components = {Path(key).parts: key for key in labels}
    has_page_keys = any(PAGE_SEPARATOR in str(key) for key in labels)
    matched_files: dict[object, str] = {}
    values = []
    for source in sources:
        path = str(source) if has_page_keys else get_source_path(source)
        file = os.path.abspath(path)  # noqa: PTH100 (resolve() would merge links to one file)
        parts = Path(file).parts
        tails = (parts[start:] for start in range(len(parts)))
        key = by_path.get(file) or next(filter(None, map(by_components.get, tails)), None)
        if key is None:
            raise FslError(
                f"labels has no key for {path}. Its keys are {format_list(labels, 3)}. Key it by image path."
            )
        if matched_files.setdefault(key, file) != file:
            raise FslError(f"The key '{key}' of labels matches {matched_files[key]} and {file}. Use full paths.")
        values.append(labels[key])
    return values
