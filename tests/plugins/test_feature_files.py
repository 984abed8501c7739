import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy import io

from fslkit import FslError
from fslkit_plugins.datasets.cub import _HELD_OUT_CLASSES
from fslkit_plugins.datasets.features import Features
from fslkit_plugins.datasets.xian import Xian

FEATURES = np.arange(12.0).reshape(6, 2)
SPLIT = ["Train", "train", "val ", "val", "TEST", "test"]


def load_features(**arrays):
    np.savez("f.npz", **{"features": FEATURES, **arrays})
    return Features(root=Path("f.npz")).load()


@pytest.mark.parametrize("labels", [[2, 2, 0, 0, 1, 1], [2.0, 2.0, 0.0, 0.0, 1.0, 1.0], list("aazzmm")])
def test_attributes_follow_class_names(labels):
    splits = load_features(labels=labels, split=SPLIT, class_names=["z", "m", "a"], attributes=[[26], [13], [1]])
    actual = {
        name: (each.class_names, each.attributes.item(), each.items.features[0, 0]) for name, each in splits.items()
    }
    assert actual == {"train": (["a"], 1, 0), "validation": (["z"], 26, 4), "test": (["m"], 13, 8)}


def test_classes_are_assigned_if_no_split_is_named():
    splits = load_features(labels=[5, 6, 7, 8, 9, 9], attributes=np.arange(5, 10)[:, None])
    assert [len(each.class_names) for each in splits.values()] == [3, 1, 1]
    assert all(each.class_names == each.attributes[:, 0].astype(str).tolist() for each in splits.values())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": [0] * 6}, "but no labels"),
        ({"labels": [0] * 5}, "5 values for 6 rows"),
        ({"labels": np.array(list("abcdef"), object)}, "names as text"),
        ({"labels": [1, 2] * 3, "class_names": ["a", "b"]}, "lacks these labels: 2"),
        ({"labels": [0, 1] * 3, "attributes": np.ones((3, 2))}, "Transpose"),
    ],
)
def test_errors_are_named(arrays, message):
    with pytest.raises(FslError, match=message):
        load_features(**arrays)


def test_xians_real_splits(shared_data, tmp_path):
    """The features are made up: each is its image's number, with the label that the real annotations give it."""
    with tarfile.open(shared_data / "cub2011-annotations.tgz") as archive:
        archive.extractall(filter="data")
    directory = tmp_path / "xlsa17/data/CUB"
    annotations = io.loadmat(directory / "att_splits.mat", squeeze_me=True)
    names, labels = annotations["allclasses_names"].tolist(), np.zeros(11788, np.uint8)
    for key, file in (("train_loc", "trainclasses1"), ("val_loc", "valclasses1"), ("test_unseen_loc", "testclasses")):
        classes = [names.index(each) + 1 for each in (directory / f"{file}.txt").read_text().split()]
        labels[annotations[key] - 1] = np.resize(classes, len(annotations[key]))
    labels[annotations["test_seen_loc"] - 1] = np.resize(np.unique(labels[annotations["trainval_loc"] - 1]), 1764)
    io.savemat(
        directory / "res101.mat", {"features": np.tile(np.arange(1.0, 11789), (3, 1)), "labels": labels[:, None]}
    )
    splits = Xian(root=directory).load()
    assert [(len(each), len(each.class_names)) for each in splits.values()] == [
        *((4702, 100), (2355, 50), (2967, 50), (1764, 150))
    ]
    test = splits["test"]
    assert sorted(int(each[:3]) for each in test.class_names) == list(
        map(int, _HELD_OUT_CLASSES["proposed"]["test"].split())
    )
    assert test.items.features[:, 0].tolist() == sorted(annotations["test_unseen_loc"])
    official = np.loadtxt("CUB_200_2011/attributes/class_attribute_labels_continuous.txt")
    for name, row in zip(test.class_names, test.attributes, strict=True):
        assert np.corrcoef(row, official[int(name[:3]) - 1])[0, 1] > 0.9999
