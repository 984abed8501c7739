"""Decides whether a new model is a refit of a stored one, by the examples that they share."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from fslkit.data.labels import Label
from fslkit.inference.model import Description
from fslkit.storage.content_digests import Digests, compute_file_digest

_IN_MEMORY_NAME = re.compile(r"image \d+")
_MIN_RENAMED_FRACTION = 0.75
"""A class was renamed if one new class holds this fraction of its examples."""


class ExampleRecord(NamedTuple):
    label: Label
    path: Path | None
    """Absolute, or None for an image in memory."""
    name: str
    digest: int | None
    """None if the model did not store it."""


class Lineage(NamedTuple):
    classes: Sequence[Label]
    examples: Sequence[ExampleRecord]

    @classmethod
    def create(
        cls, classes: Sequence[Label], labels: Iterable[Label], names: Iterable[str], digests: Digests, directory: str
    ) -> "Lineage":
        """`names` are those of `get_image_name`, with paths relative to `directory`. `digests` may be empty."""
        records = [
            ExampleRecord(
                label, None if _IN_MEMORY_NAME.fullmatch(name) else _normalise_path(directory, name), name, each
            )
            for label, name, each in zip(labels, names, chain(digests.tolist(), repeat(None)), strict=False)
        ]
        return cls(classes, records)

    @classmethod
    def from_description(cls, description: Description, class_indices: Tensor, digests: Digests) -> "Lineage":
        labels = (description.classes[index] for index in class_indices.tolist())
        return cls.create(description.classes, labels, description.examples, digests, description.working_folder)


def _normalise_path(directory: str, name: str) -> Path:
    return Path(os.path.normpath(Path(directory, name).absolute()))


def is_refit(old: Lineage, new: Lineage) -> bool:
    """Whether most classes of the smaller model are in both. A shared name counts only for a class without examples.

    A class is in both if it keeps its name and either an example or its directory, or if it was renamed.
    """
    new_classes, new_labels = set(map(str, new.classes)), defaultdict[Hashable, set[str]](set)
    for example in new.examples:
        for key in (example.digest, *_list_name_keys(example), _get_directory_key(example)):
            new_labels[key].add(str(example.label))
    new_labels.pop(None, None)
    sizes, matches = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for example in old.examples:
        keys = (*_list_content_keys(example), _get_directory_key(example))
        sizes[str(example.label)] += 1
        matches[str(example.label)].update({label for key in keys for label in new_labels.get(key, ())})
    labelled = {str(example.label) for example in new.examples}

    def is_kept(label: str) -> bool:
        if label in new_classes and not (sizes[label] and label in labelled):
            return True
        return label in matches[label] or any(
            count >= _MIN_RENAMED_FRACTION * sizes[label] for count in matches[label].values()
        )

    return 2 * sum(map(is_kept, map(str, old.classes))) > min(len(old.classes), len(new.classes))


def _list_content_keys(example: ExampleRecord) -> list[Hashable]:
    """A model of format 1 has no digests: its files are read, and only those that are gone are matched by name."""
    if example.digest is not None:
        return [example.digest]
    if example.path is not None and example.path.is_file():
        with suppress(OSError):
            return [compute_file_digest(example.path)]
    return _list_name_keys(example)


def _list_name_keys(example: ExampleRecord) -> list[Hashable]:
    """One key that survives a move of all the examples, and one that survives renaming a class directory."""
    if example.path is None:
        return [(str(example.label), example.name)]
    return [(str(example.label), example.path.name), (example.path.parent.parent, example.path.name)]


def _get_directory_key(example: ExampleRecord) -> Hashable:
    return example.path and (str(example.label), example.path.parent)
