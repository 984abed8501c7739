from fslkit_plugins.datasets.omniglot import Omniglot


def test_split_matches_vinyals(shared_data):
    splits = Omniglot(root=shared_data / "omniglot", rotations="none").load()
    assert [len(split.class_names) for split in splits.values()] == [1028, 172, 423]
    assert sum(map(len, splits.values())) == 32460
