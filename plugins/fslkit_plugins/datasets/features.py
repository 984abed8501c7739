import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fslkit import FslError, Split, Vectors, format_list, option
from fslkit_plugins.datasets.class_splits import SPLIT_NAMES, RandomSplitDataset
from fslkit_plugins.datasets.feature_arrays import Array, convert_to_text, normalise_arrays
from fslkit_plugins.datasets.split_options import check_split_options_unset

_MAX_OFFSET_RATIO = 3
_MAX_SAMPLE_SIZE = 10_000


class Features(RandomSplitDataset):
    """Precomputed features in a NumPy `.npz` file.

    It holds `features` `[N, D]` and `labels` `[N]`, which are names or numbers. It may hold `split` `[N]`, with
    each row's split by name, and `attributes` `[classes, A]`, in the order of `class_names` or else of sorted labels.
    `attribute_names` `[A]` names their columns.
    """

    root: Path = option(doc="The .npz file.")

    def load(self) -> dict[str, Split]:
        arrays = self._load_arrays()
        features = arrays["features"]
        if features.ndim != 2 or features.dtype.kind not in "biuf":
            raise FslError(
                f"features must be [N, D] numbers, not {features.dtype} {features.shape}. Reshape or convert them."
            )
        for key in arrays.keys() & {"labels", "split"}:
            if arrays[key].size != len(features):
                raise FslError(f"{key} has {arrays[key].size} values for {len(features)} rows. Save one for each row.")
        if self.data_version == 1:
            return self._build_splits(arrays)
        if "split" in arrays:
            check_split_options_unset(self, str(self.root))
        arrays = normalise_arrays(arrays | {"features": _remove_dominant_offsets(features)})
        splits = self._build_splits(arrays)
        if "unlabelled_features" in arrays:
            splits["train"] = Split(Vectors(arrays["unlabelled_features"]))
        return splits

    def _build_splits(self, arrays: dict[str, Array]) -> dict[str, Split]:
        names, labels = _index_labels(arrays["labels"].ravel(), arrays.get("class_names"))
        attributes = arrays.get("attributes")
        if attributes is not None and (attributes.shape[:-1] != (len(names),) or attributes.dtype.kind not in "biuf"):
            raise FslError(
                f"attributes must be a row of numbers for each of {len(names)} classes, not {attributes.dtype} "
                f"{attributes.shape}. Transpose it, or add class_names."
            )
        attribute_names = convert_to_text(arrays.get("attribute_names", np.empty(0))).tolist()
        all_rows = Split(Vectors(arrays["features"]), labels, names, attributes, attribute_names)
        if "split" not in arrays:
            assigned = self.assign_classes([names[each] for each in np.unique(labels)])
            return {
                name: all_rows.select(np.isin(names, class_names)[labels]) for name, class_names in assigned.items()
            }
        spellings, indices = np.unique(
            np.char.lower(np.char.strip(arrays["split"].ravel().astype(str))), return_inverse=True
        )
        splits = np.array([SPLIT_NAMES.get(each, each) for each in spellings])
        return {name: all_rows.select((splits == name)[indices]) for name in splits.tolist()}

    def _load_arrays(self) -> dict[str, Array]:
        if not zipfile.is_zipfile(self.root):
            raise FslError(f"{self.root} is not an .npz file. Write it with numpy.savez.")
        try:
            with np.load(self.root, allow_pickle=False) as file:
                arrays = {key.lower(): np.asarray(file[key]) for key in file}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise FslError(
                f"cannot read {self.root} ({error}). Save it again, with names as text: labels.astype(str)."
            ) from error
        if missing := [key for key in ("features", "labels") if key not in arrays]:
            raise FslError(
                f"{self.root} holds {format_list(arrays)}, but no {format_list(missing)}. Save it under that name."
            )
        return arrays


def _remove_dominant_offsets(features: Array) -> Array:
    """Centre each column whose mean far exceeds the distances between rows, as a constant or a year does.

    Such a column would take up float32's precision, and make all rows parallel for a classifier that uses angles.
    """
    sample = features[:: 1 + len(features) // _MAX_SAMPLE_SIZE].astype(np.float64)
    if not np.isfinite(sample).all() or not len(sample):  # the engine refuses these
        return features
    means = sample.mean(axis=0)
    is_dominant = np.abs(means) > _MAX_OFFSET_RATIO * np.linalg.norm(sample.std(axis=0))
    return features - means * is_dominant if is_dominant.any() else features


def _index_labels(labels: Array, class_names: Array | None) -> tuple[list[str], NDArray[np.int64]]:
    """The classes, and each label's index in them."""
    distinct, indices = np.unique(labels, return_inverse=True)
    if class_names is None:
        return distinct.astype(str).tolist(), indices
    names = class_names.ravel().astype(str).tolist()
    by_label = dict(zip(names if labels.dtype.kind in "SU" else range(len(names)), range(len(names)), strict=True))
    keys = distinct.astype(str).tolist() if labels.dtype.kind in "SU" else distinct.tolist()
    if unknown := [each for each in keys if each not in by_label]:
        raise FslError(
            f"class_names lacks these labels: {format_list(unknown)}. Use its names, or indices into it from 0."
        )
    return names, np.array([by_label[each] for each in keys], np.int64)[indices]
