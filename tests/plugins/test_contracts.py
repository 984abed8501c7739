"""Every built-in passes the public contract checks."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import io

from fslkit.registry.lookup import Registry
from fslkit.testing import check_component
from fslkit_plugins.backbones.conv4 import Conv4
from fslkit_plugins.datasets.miniimagenet import _CLASSES
from helpers import run

OPTIONS = {
    "timm": {"model": "resnet10t", "size": 40},
    "torchvision": {"model": "squeezenet1_1", "size": 40},
    "resnet12": {"size": 16, "filters": (4, 6, 8, 10)},
    "finetune": {"steps": 3},
    "tim": {"steps": 3},
    "logistic": {"steps": 3},
    "kmeans": {"clusters": 30},
    "joined": {"backbones": (Conv4(filters=4), Conv4(filters=2, size=16, channels=1))},
}
SKIPPED = {
    "open_clip": "test_open_clip.py checks a tiny configuration",
}


def write_images(*names):
    for index, name in enumerate(names):
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9), (index, 0, 0)).save(Path("root", name))


def write_cub():
    write_images(*(f"images/{number}.png" for number in range(1, 6)))
    for name, row in {"classes": "{0} bird{0}", "image_class_labels": "{0} {0}", "images": "{0} {0}.png"}.items():
        Path(f"root/{name}.txt").write_text("\n".join(map(row.format, range(1, 6))))
    Path("root/attributes").mkdir()
    np.savetxt("root/attributes/class_attribute_labels_continuous.txt", np.eye(5))


def write_xian():
    Path("root").mkdir()
    split_rows = {"train_loc": [1, 2], "val_loc": [3, 4], "test_unseen_loc": [5, 6], "test_seen_loc": [7, 8]}
    io.savemat(
        "root/att_splits.mat", {"allclasses_names": np.array(list("abc"), object), "att": np.eye(3), **split_rows}
    )
    io.savemat("root/res101.mat", {"features": np.eye(8), "labels": [1, 1, 2, 2, 3, 3, 1, 2]})


def write_features():
    with Path("root").open("wb") as file:
        np.savez(file, features=np.eye(5), labels=np.arange(5))


DATASET_WRITERS = {
    "cub": write_cub,
    "features": write_features,
    "folder": lambda: write_images(*(f"{name}/1.png" for name in "abcde")),
    "market1501": lambda: write_images("bounding_box_train/1_a.jpg", "bounding_box_test/2_a.jpg", "query/2_b.jpg"),
    "miniimagenet": lambda: write_images(*(f"{name}/1.png" for name in "".join(_CLASSES.values()).split())),
    "omniglot": lambda: write_images("images_background/Greek/one/1.png", "images_evaluation/ULOG/one/1.png"),
    "unlabelled": lambda: write_images("1.png", "2.png"),
    "xian": write_xian,
}


@pytest.mark.parametrize("listing", Registry.discover().listings, ids=lambda each: each.entry.name)
def test_built_in_passes_contract_checks(listing, tiny):
    options = OPTIONS.get(name := listing.entry.name, {})
    if name in SKIPPED:
        pytest.skip(SKIPPED[name])
    if name in DATASET_WRITERS:
        DATASET_WRITERS[name]()
        options = {"root": Path("root").resolve()}
    if name == "distillation":
        options = {"teacher": run(tiny, "train.episodes=1", "backbone.channels=3")}
    check_component(listing.load()(**options))
    assert listing.entry.summary
