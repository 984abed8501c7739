"""The `features`, `folder` and `unlabelled` data sets on users' files, at both data versions."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fslkit import FslError
from fslkit_plugins.datasets.cub import _read_attribute_names
from fslkit_plugins.datasets.features import Features
from fslkit_plugins.datasets.folder import Folder
from fslkit_plugins.datasets.unlabelled import Unlabelled
from helpers import write_classes

LABELS = np.arange(12).repeat(2)
ATTRIBUTES = np.arange(12.0)[:, None]
SPLIT = np.where(LABELS < 8, "train", "test")
ORDER = np.random.default_rng(0).permutation(12)


def load_splits(dataset, data_version=2):
    dataset.data_version = data_version
    return dataset.load()


def load_features(data_version=2, options=None, **overrides):
    """Each row's feature and each class's attribute is the true class number."""
    arrays = {"features": LABELS[:, None], "labels": LABELS, "split": SPLIT, "attributes": ATTRIBUTES} | overrides
    np.savez("f.npz", **{name: array for name, array in arrays.items() if array is not None})
    return load_splits(Features(root=Path("f.npz"), **options or {}), data_version)


def get_sizes(splits):
    return {name: (len(split.class_names), len(split)) for name, split in splits.items()}


def get_identity(splits):
    return [(name, list(split.class_names), split.fingerprint()) for name, split in splits.items()]


@pytest.mark.parametrize(
    "arrays",
    [
        {"labels": LABELS + 1, "class_names": np.arange(1, 13)},
        {"labels": LABELS + 1.0, "class_names": (ORDER + 1).astype(str), "attributes": ATTRIBUTES[ORDER]},
        {"labels": LABELS.astype(str), "class_names": ORDER, "attributes": ATTRIBUTES[ORDER]},
        {"labels": LABELS.astype(str), "class_names": list("zyxwvutsrqpo")},
        {"labels": np.char.encode([f"é{label:02}" for label in LABELS])},
        {"split": np.select([LABELS < 2, LABELS < 8], ["train", "trainval"], "test")},
        {"split": np.select([LABELS < 8, LABELS < 10], ["train", "test"], "Test-unseen")},
    ],
)
def test_each_row_has_its_own_class_attributes(arrays):
    splits = load_features(**arrays)
    assert get_sizes(splits) == {"train": (8, 16), "test": (4, 8)}
    for split in splits.values():
        assert split.attributes[split.labels].tolist() == split.items.features.tolist()


@pytest.mark.parametrize("marker", [-1, -100, np.nan, "-1", "", "nan"])
def test_rows_without_a_label_are_skipped(marker):
    labels = np.array([*LABELS[:-1].tolist(), marker])
    assert get_sizes(load_features(labels=labels, attributes=None)) == {"train": (8, 16), "test": (4, 7)}


def test_training_split_may_have_no_labels():
    splits = load_features(labels=np.where(LABELS < 8, -1, LABELS), attributes=None)
    assert get_sizes(splits) == {"train": (0, 16), "test": (4, 8)}
    assert splits["train"].labels is None


@pytest.mark.parametrize(
    "arrays",
    [
        {},
        {"split": None},
        {"labels": LABELS * 1.0, "paths": LABELS.astype(str)},
        {"labels": LABELS - 1},
        {"labels": LABELS - 5, "attributes": None},
        {"labels": LABELS.astype(str), "attributes": None, "split": None},
        {"class_names": np.arange(1, 13)},
        {"class_names": ORDER, "attributes": None},
        {"labels": np.array(list("zyxwvutsrqpo"))[LABELS], "class_names": list("opqrstuvwxyz"), "split": None},
        {"split": np.select([LABELS < 4, LABELS < 8], ["Training", "val"], "TEST")},
    ],
)
def test_unambiguous_file_is_the_same_at_both_versions(arrays):
    assert get_identity(load_features(2, **arrays)) == get_identity(load_features(1, **arrays))


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"class_names": ORDER}, "values in class_names or indices"),
        ({"labels": LABELS.astype(str)}, "'10' sorts before '2'"),
        ({"labels": np.char.add("class", LABELS.astype(str))}, "'class10' sorts before 'class2'"),
        ({"labels": ["a", "b"] * 12, "class_names": ["a", "b", "a"], "attributes": None}, "repeats a"),
        ({"labels": ["cat", "Cat"] * 12, "attributes": None}, "differ only in case"),
        ({"split": np.where(LABELS < 8, "train", "tset")}, "'tset'. Did you mean 'test'"),
        ({"split": LABELS // 8}, "unknown names '0', '1'"),
        ({"split": None, "splits": SPLIT}, "'splits' would be ignored. Save it as 'split'"),
        ({"split": None, "group": SPLIT}, "Save it as 'split'"),
        ({"split": None, "is_train": LABELS < 8}, "Save it as 'split'"),
        ({"classes": ORDER}, "Save it as 'class_names'"),
        ({"attribute_names": ["a", "b"]}, "one distinct name for each column"),
    ],
)
def test_ambiguous_file_is_refused_except_in_a_stored_run(arrays, expected):
    with pytest.raises(FslError, match=expected):
        load_features(2, **arrays)
    assert load_features(1, **arrays)


def test_version_1_keeps_its_classes_and_splits():
    labels, split = np.where(LABELS == 11, -1, LABELS), np.where(LABELS < 2, "trainval", SPLIT)
    splits = load_features(1, labels=labels, split=split, attributes=None)
    assert get_sizes(splits) == {"test": (4, 8), "train": (6, 12), "trainval": (2, 4)}


def test_attribute_names_follow_splits_but_not_fingerprints():
    splits = load_features(attribute_names=["size"])
    assert splits["train"].join(splits["test"]).attribute_names == ["size"]
    assert get_identity(splits) == get_identity(load_features())


def test_cub_attribute_names_are_optional(tmp_path):
    assert _read_attribute_names(tmp_path / "CUB_200_2011", 2) == []
    Path("attributes.txt").write_text("1 has_size::small\n2 has_size::large\n")
    assert _read_attribute_names(tmp_path / "CUB_200_2011", 2) == ["has_size::small", "has_size::large"]


@pytest.mark.parametrize("options", [{"test": 0.5}, {"validation": 0.0}, {"seed": 1}])
def test_split_options_are_refused_for_named_splits(options):
    for name in ("train", "test"):
        write_classes(Path("root", name), 2, 1, prefix=name)
    loaders = (
        lambda version: load_features(version, options),
        lambda version: load_splits(Folder(root=Path("root"), **options), version),
    )
    for load in loaders:
        assert set(load(1)) == {"train", "test"}
        with pytest.raises(FslError, match=f"dataset.{next(iter(options))} would have no effect"):
            load(2)


def test_masks_are_left_out_from_version_2():
    root = write_classes(Path("root"), 5, 2)
    (root / "class00/masks").mkdir()
    Image.new("L", (8, 8)).save(root / "class00/masks/0.png")
    for dataset in (Folder(root=root), Unlabelled(root=root)):
        assert [sum(map(len, load_splits(dataset, version).values())) for version in (1, 2)] == [11, 10]
