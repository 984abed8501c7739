import numpy as np
import pytest
from scipy.io import loadmat

from fslkit import unpack
from fslkit_plugins.datasets.cub import Cub


@pytest.fixture
def annotations(shared_data):
    return shared_data / "cub2011-annotations.tgz"


@pytest.mark.parametrize("split", ["proposed", "standard"])
def test_cub_2011_annotations_are_read(annotations, split):
    splits = Cub(root=annotations, split=split).load()
    assert [loaded_split.attributes.shape for loaded_split in splits.values()] == [(100, 312), (50, 312), (50, 312)]
    assert sum(map(len, splits.values())) == 11788
    assert len(splits["test"]) == {"proposed": 2967, "standard": 2933}[split]
    for loaded_split in splits.values():
        assert [path.parent.name for path in loaded_split.items.paths] == [
            loaded_split.class_names[label] for label in loaded_split.labels
        ]


def test_proposed_split_and_attributes_match_xian(annotations):
    xian_directory = unpack(annotations) / "xlsa17" / "data" / "CUB"
    splits = Cub(root=annotations).load()
    for name, file in (("train", "trainclasses1"), ("validation", "valclasses1"), ("test", "testclasses")):
        assert set(splits[name].class_names) == set((xian_directory / f"{file}.txt").read_text().split())
    class_names, table = (
        (xian_directory / "allclasses.txt").read_text().split(),
        loadmat(xian_directory / "att_splits.mat")["att"].T,
    )
    actual = splits["test"].attributes / np.linalg.norm(splits["test"].attributes, axis=1, keepdims=True)
    assert np.allclose(actual, table[[class_names.index(name) for name in splits["test"].class_names]], atol=1e-4)
