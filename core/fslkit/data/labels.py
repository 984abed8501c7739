"""Converts label values, as they are given in Python, to class labels."""

import math
from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Real
from typing import Any, TypeAlias

from fslkit.base.errors import FslError, format_list
from fslkit.data.names import find_missing_markers, unify_spellings

Label: TypeAlias = str | int
"""The labels of one model are all `str` or all `int`."""

REJECTED_LABEL = "unknown"
"""The label of a prediction that `--reject` rejected."""


def convert_labels(labels: Any) -> list[Label]:
    """Convert a sequence of scalars. If all are whole numbers they become `int`, and otherwise all become `str`."""
    if hasattr(labels, "to_numpy"):  # iterating over a DataFrame yields its column names
        labels = labels.to_numpy()
    if hasattr(labels, "tolist"):
        labels = labels.tolist()
    if isinstance(labels, str | bytes | Set | Mapping) or not isinstance(labels, Iterable):
        raise FslError(
            f"labels is of type {type(labels).__name__}. Pass a list with one label for each image, in the order of "
            "the images, or a mapping from each image path to its label."
        )
    values = [_convert_scalar(value, index) for index, value in enumerate(labels)]
    if all(isinstance(value, int) for value in values):
        if {value for value in values if int(value) < 0} == {-1} and set(values) != {-1, 1}:
            raise FslError(
                f"labels[{values.index(-1)}] is -1, which often marks an image with no label. Pass such images as "
                "unlabelled=, or, if -1 is a class, pass the labels as strings."
            )
        return values
    texts = list(map(str, values))
    if markers := find_missing_markers(texts):
        missing = (f"labels[{index}] is {text!r}" for index, text in enumerate(texts) if text in markers)
        raise FslError(
            f"{format_list(missing)}, which marks a missing value. Label those images or leave them out. If it "
            "is a class, rename it."
        )
    return [*unify_spellings(texts, "labels")]


def _convert_scalar(value: Any, index: int) -> Label:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple) and len(value) == 1:
        return _convert_scalar(value[0], index)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Iterable):
        raise FslError(
            f"labels[{index}] is a {type(value).__name__}, and each image needs one label. For one-hot labels, pass "
            "labels.argmax(axis=1)."
        )
    if isinstance(value, Integral):
        return int(value)
    if value is None or (isinstance(value, Real) and not math.isfinite(value)):
        raise FslError(f"labels[{index}] is {value!r}. Label that image, or leave it out.")
    return int(value) if isinstance(value, float) and value.is_integer() else str(value)
