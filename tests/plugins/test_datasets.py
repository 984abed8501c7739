import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fslkit
from fslkit_plugins.datasets.folder import Folder
from fslkit_plugins.datasets.glyphs import Glyphs
from fslkit_plugins.datasets.market1501 import Market1501
from fslkit_plugins.datasets.omniglot import Omniglot
from fslkit_plugins.datasets.unlabelled import Unlabelled
from helpers import capture_notices, write_classes


def get_sizes(splits):
    return {name: (len(split.class_names), len(split)) for name, split in splits.items()}


def compute_fingerprints(dataset):
    return {name: split.fingerprint() for name, split in dataset.load().items()}


def test_class_directories_are_assigned_to_splits(photos):
    assert get_sizes(Folder(root=photos).load()) == {"train": (12, 96), "test": (4, 32), "validation": (4, 32)}


def test_zip_with_system_files_is_the_same_as_the_clean_directory(photos, tmp_path):
    shutil.copytree(photos, "packed/photos")
    for name in ("__MACOSX/photos/._0.png", "photos/.DS_Store", "photos/class00/Thumbs.db"):
        Path("packed", name).parent.mkdir(parents=True, exist_ok=True)
        Path("packed", name).touch()
    Path("packed/photos/class01/0.png").rename("packed/photos/class01/0.PNG")
    archive = tmp_path / shutil.make_archive("photos", "zip", "packed")
    assert compute_fingerprints(Folder(root=archive)) == compute_fingerprints(Folder(root=photos))


def test_split_directories_in_any_case(tmp_path):
    for classes, name in enumerate(("Train", "VAL", "test"), 2):
        write_classes(tmp_path / name, classes, 1, prefix=name)
    assert get_sizes(Folder(root=tmp_path).load()) == {"train": (2, 2), "validation": (3, 3), "test": (4, 4)}


def test_class_may_be_called_train(tmp_path):
    (write_classes(tmp_path, 5, 1) / "class00").rename("train")
    assert sum(len(each) for each in Folder(root=tmp_path).load().values()) == 5


def test_image_outside_any_class_is_not_dropped_silently(tmp_path):
    shutil.copy(write_classes(tmp_path, 5, 1) / "class00" / "0.png", "stray.png")
    with pytest.raises(fslkit.FslError, match="stray.png"):
        Folder(root=tmp_path).load()


def test_unlabelled_training_leaves_out_a_test_directory_inside_it(tmp_path):
    write_classes(tmp_path, 3, 2)
    splits = Unlabelled(root=tmp_path, test=write_classes(tmp_path / "sorted", 2, 2, seed=1)).load()
    assert get_sizes(splits) == {"train": (0, 6), "test": (2, 4)}
    assert splits["train"].labels is None


def test_market_drops_junk_and_joins_query_to_gallery(tmp_path):
    names = {
        "bounding_box_train": ["0002_c1s1_01.jpg", "0002_c2s1_01.jpg", "0007_c1s1_01.jpg", "Thumbs.db"],
        "bounding_box_test": ["-1_c1s1_01.jpg", "0000_c1s1_01.jpg", "0001_c1s1_01.jpg", "1488_c1s6_00.jpg.jpg"],
        "query": ["0001_c2s1_00.jpg"],
        "gt_bbox": ["0001_c2s1_00.jpg"],
    }
    for part, files in names.items():
        Path("source/Market-1501-v15.09.15", part).mkdir(parents=True)
        for name in files:
            Path("source/Market-1501-v15.09.15", part, name).touch()
    for root in ("source", "source/Market-1501-v15.09.15", shutil.make_archive("market", "zip", "source")):
        assert get_sizes(Market1501(root=tmp_path / root).load()) == {
            "train": (2, 3),
            "validation": (0, 0),
            "test": (2, 3),
        }
    assert len(Market1501(root=tmp_path / "source", validation_people=1).load()["validation"].class_names) == 1


@pytest.mark.parametrize("size", [(6, 6), (6, 4)])
def test_omniglot_rotations_are_classes(tmp_path, size):
    write_classes(tmp_path / "images_background" / "Latin", 2, 2, prefix="character")
    write_classes(tmp_path / "images_evaluation" / "Keble", 1, 2, seed=1, prefix="character")
    assert get_sizes(Omniglot(root=tmp_path, rotations="train").load())["test"] == (1, 2)
    split = Omniglot(root=tmp_path).load()["train"]
    image_format = fslkit.ImageFormat(height=size[0], width=size[1])
    rotated = list(split.items.read(image_format))[np.flatnonzero(split.labels == 5)[1]]
    original = np.asarray(Image.open("images_background/Latin/character01/1.png"))
    [expected] = fslkit.ImageArray(np.rot90(original)[None]).read(image_format)
    assert split.class_names[5] == "Latin/character01 turned 90"
    assert np.abs(rotated.astype(int) - expected).mean() < 1


def test_every_glyph_is_drawn():
    assert all((split.items.pixels.min(axis=(1, 2)) < 200).all() for split in Glyphs().load().values())


def test_quickstart_learns():
    finished, notices = capture_notices(lambda: fslkit.run("quickstart", progress=False))
    assert not notices
    assert all(
        after.accuracy > before.accuracy + 0.25 for before, after in zip(finished.before, finished.results, strict=True)
    )
