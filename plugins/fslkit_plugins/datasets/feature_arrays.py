"""Validates the arrays of a features file, and rewrites them so that each has one possible meaning."""

import difflib
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fslkit import FslError, did_you_mean, emit_notice, find_missing_markers, format_list, unify_spellings
from fslkit_plugins.datasets.class_splits import SPLIT_NAMES

Array = NDArray[Any]

_ARRAY_NAMES = ("features", "labels", "split", "class_names", "attributes", "attribute_names")
_SYNONYMS = {
    "split": r"(.*_)?(train|val|valid|validation|test)(_.*)?|subsets?|partitions?",
    "class_names": r"classes|names|categories|(label|target|category)_?names",
    "attributes": r"(class_)?(att|attrs?|attributes?)|semantics?",
    "attribute_names": r"(att|attrs?)_?names",
}
_SPLITS = {**SPLIT_NAMES, "trainval": "train", "train_val": "train", "test_unseen": "test", "test_seen": "test_seen"}


def convert_to_text(array: Array) -> Array:
    flat = array.ravel()
    return np.char.decode(flat, "utf-8", "backslashreplace") if flat.dtype.kind == "S" else flat.astype(str)


def normalise_arrays(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return `arrays` with standard split names, without unlabelled rows, and with labels that identify classes.

    A training split in which no row has a label is moved to `unlabelled_features`.
    """
    _check_array_names(arrays)
    result = {name: array for name, array in arrays.items() if name in _ARRAY_NAMES}
    for name in result.keys() & {"labels", "split", "class_names", "attribute_names"}:
        result[name] = convert_to_text(result[name]) if result[name].dtype.kind == "S" else result[name].ravel()
    _check_attribute_names(result)
    is_labelled = ~_find_unlabelled_rows(result)
    if "split" in result:
        result["split"] = _normalise_split_names(result["split"], is_labelled)
        if (is_train := result["split"] == "train").any() and not is_labelled[is_train].any():
            result["unlabelled_features"] = result["features"][is_train]
    if not is_labelled.all():
        if skipped_count := int((~is_labelled).sum()) - len(result.get("unlabelled_features", ())):
            markers = format_list(map(repr, np.unique(result["labels"][~is_labelled]).tolist()))
            emit_notice(f"Skipping {skipped_count} rows with no label ({markers}).")
        result |= {name: result[name][is_labelled] for name in result.keys() & {"features", "labels", "split"}}
    if "class_names" in result:
        result["labels"] = _resolve_labels(result["labels"], result["class_names"], "attributes" in result)
    elif result["labels"].dtype.kind == "U":
        distinct, indices = np.unique(result["labels"], return_inverse=True)
        if (unified := unify_spellings(distinct.tolist(), "labels")) and len(set(unified)) < len(unified):
            result["labels"] = np.array(unified)[indices]
        if "attributes" in result:
            _check_sort_order(sorted(set(unified)))
    return result


def _check_array_names(arrays: dict[str, Array]) -> None:
    """Raise for an array that is probably meant as an absent one. Others, such as `paths`, are reported as unused."""
    unused = [name for name in arrays if name not in _ARRAY_NAMES]
    absent = [name for name in _ARRAY_NAMES if name not in arrays]
    for name in unused:
        meant = difflib.get_close_matches(name, _ARRAY_NAMES, n=1, cutoff=0.8)
        meant += [each for each, pattern in _SYNONYMS.items() if re.fullmatch(pattern, name)]
        if arrays[name].dtype.kind in "SU" and {"train", "test"} <= set(np.char.lower(convert_to_text(arrays[name]))):
            meant.append("split")
        if meant := [each for each in meant if each in absent]:
            raise FslError(
                f"the array '{name}' would be ignored. Save it as '{meant[0]}' if that is what it holds, or remove "
                f"it. The arrays that are read are {format_list(_ARRAY_NAMES)}."
            )
    if unused:
        emit_notice(f"Not using the arrays {format_list(unused)}. Those that are read are {format_list(_ARRAY_NAMES)}.")


def _check_attribute_names(arrays: dict[str, Array]) -> None:
    if (names := arrays.get("attribute_names")) is not None:
        shape = arrays["attributes"].shape if "attributes" in arrays else (0,)
        if shape[-1:] != (len(names),) or len(set(names)) != len(names):
            raise FslError(
                f"attribute_names has {len(set(names))} distinct names in {len(names)} entries, and attributes has "
                f"shape {shape}. Save one distinct name for each column of attributes."
            )


def _find_unlabelled_rows(arrays: dict[str, Array]) -> NDArray[np.bool_]:
    """Find NaN, text that marks a missing value, and a single negative number, unless the file lists it as a class."""
    distinct, indices = np.unique(arrays["labels"], return_inverse=True)
    texts = distinct.astype(str).tolist()
    markers = find_missing_markers(texts) | {"inf", "-inf"} if distinct.dtype.kind in "fU" else set()
    numbers = [_parse_integer(text) for text in texts if text not in markers]
    negatives = {text for text in texts if (_parse_integer(text) or 0) < 0}
    has_attribute_row = "class_names" not in arrays and arrays.get("attributes", np.empty(0)).shape[:1] == (len(texts),)
    if len(negatives) == 1 and set(numbers) != {-1, 1} and not has_attribute_row:
        markers |= negatives
    names = set(map(_get_class_key, arrays.get("class_names", np.empty(0)).astype(str).tolist()))
    return np.array([text in markers and _get_class_key(text) not in names for text in texts], bool)[indices]


def _parse_integer(text: str) -> int | None:
    match = re.fullmatch(r"(-?\d{1,30})(\.0*)?", text)
    return int(match[1]) if match else None


def _get_class_key(text: str) -> int | str:
    return text if (number := _parse_integer(text)) is None else number


def _normalise_split_names(split: Array, is_labelled: NDArray[np.bool_]) -> Array:
    distinct, indices = np.unique(split.astype(str), return_inverse=True)
    names = [_SPLITS.get(re.sub(r"[ +-]", "_", each.strip().lower()), "") for each in distinct.tolist()]
    if unknown := [str(distinct[index]) for index in np.unique(indices[is_labelled]) if not names[index]]:
        hint = did_you_mean(unknown[0], ("train", "validation", "test", "test_seen"))
        raise FslError(f"split holds the unknown names {format_list(map(repr, unknown))}. {hint}")
    return np.array(names, str)[indices]


def _resolve_labels(labels: Array, class_names: Array, has_attributes: bool) -> Array:
    """Return each label's index in `class_names`. A label is one of the names or, if it is a number, an index."""
    distinct, indices = np.unique(labels.astype(int) if labels.dtype.kind == "b" else labels, return_inverse=True)
    texts, names = distinct.astype(str).tolist(), class_names.astype(str).tolist()
    keys: list[Any] = texts
    name_keys: list[Any] = names
    if not (is_named := labels.dtype.kind == "U" and set(texts) <= set(names)):
        keys, name_keys = list(map(_get_class_key, texts)), list(map(_get_class_key, names))
    index_by_key = {key: index for index, key in enumerate(name_keys)}
    by_value = [index_by_key.get(key) for key in keys]
    if not is_named and all(isinstance(key, int) and 0 <= key < len(names) for key in keys):
        if has_attributes and None not in by_value and by_value != keys:
            raise FslError(
                "labels are numbers that may be values in class_names or indices into it, and the two readings give "
                "classes different attributes. For values, save labels.astype(str). For indices, save "
                "class_names[labels].astype(str)."
            )
        return np.array(keys, np.int64)[indices]
    if None in by_value:
        unlisted = [key for key in keys if key not in index_by_key]
        unknown = [key for key in unlisted if key not in range(len(names))] or unlisted
        raise FslError(
            f"class_names lacks these labels: {format_list(unknown)}. Use its names, or indices into it from 0."
        )
    if duplicates := [key for key, count in Counter(name_keys).items() if count > 1 and key in keys]:
        raise FslError(f"class_names repeats {format_list(duplicates)}. Use a distinct name for each class.")
    return np.array(by_value, np.int64)[indices]


def _check_sort_order(names: list[str]) -> None:
    """Raise if `names`, sorted as text, are in another order when the numbers in them are sorted by value."""
    by_value = sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(30), name))
    if differences := [pair for pair in zip(names, by_value, strict=True) if pair[0] != pair[1]]:
        raise FslError(
            f"the order of the rows of attributes is ambiguous: '{differences[0][0]}' sorts before "
            f"'{differences[0][1]}' as text, and after it by number. Save class_names, with the label of each row."
        )
