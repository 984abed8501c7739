import shutil

import pytest

from helpers import TINY_RECIPE, run, write_classes
from photo_toys import PhotoToyPlugin


@pytest.fixture(scope="session")
def trained(tmp_path_factory, photos):
    """A tiny run to fit from, so that no test needs pretrained weights."""
    directory = tmp_path_factory.mktemp("trained")
    (directory / "tiny.toml").write_text(TINY_RECIPE.format(root=photos.as_posix()))
    return run(directory / "tiny.toml", "train.episodes=60", out=directory / "run")


@pytest.fixture
def examples(tmp_path):
    """4 classes with 6 images each in examples/, and 10 more of each in new/."""
    for path in sorted(write_classes(tmp_path / "new", classes=4, each=16, seed=7).glob("*/[0-5].png")):
        (tmp_path / "examples" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.move(path, tmp_path / "examples" / path.parent.name)
    return tmp_path / "examples"


@pytest.fixture
def pooling(toys):
    """Installs the components of photo_toys, and returns the overrides that select its pretrained backbone."""
    toys.add(PhotoToyPlugin(), "photo-toys", "1.0")
    return ["backbone=pooling", "precision=float32"]
