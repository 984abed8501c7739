"""Bad input is refused before training, with its cause and its fix."""

from pathlib import Path

import pytest

import fslkit
from helpers import VECTORS, ZERO_SHOT, refusal, run, write_classes


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["dataset.root=nowhere"], "nowhere does not exist"),
        (["backbone=resnet"], "no installed backbone is called 'resnet'"),
        (["backbone=timm", "backbone.model=resnet19"], "Did you mean 'resnet1"),
        (["backbone=none"], "images need one"),
        (["sampler.ways=13"], "sampler: 13 ways need as many classes, but there are only 12"),
        (["evaluate.ways=5"], "evaluate: in the test split, 5 ways need as many classes, but there are only 4"),
        (["evaluate.split=tset"], "Did you mean 'test'"),
        (ZERO_SHOT[2:], "needs class attributes, and the data set 'folder' has none"),
        (["classifier=attribute_mlp"], "takes no shots"),
        (["evaluate.shots=0"], "needs examples"),
        (
            ["query_encoder=attention_cnn", "loss=s3"],
            "query_encoder: 'attention_cnn' has weights that no loss would train",
        ),
        (["query_encoder=attention_cnn", "loss.softmax.weight=0", "loss.nca.weight=1"], "no loss would train"),
        (
            [*ZERO_SHOT[:4], "evaluate.shots=0", "loss=none"],
            "classifier: 'attribute_mlp' has weights that no loss would train",
        ),
        ([*ZERO_SHOT, "loss=triplet"], "classifier: 'attribute_mlp' has weights that no loss would train"),
        (["query_encoder=attention_cnn", "train.episodes=0"], "Raise train.episodes"),
        (["train.epochs=2"], "Set train.epochs=none"),
        (["start_from=tiny.toml", "start_from.backbone.frozen=true"], "no weights to train"),
        (["start_from=tiny.toml", "backbone.invert=true"], "another backbone, with invert = False"),
        (["loss=none"], "backbone: no loss would train it"),
        (["loss.s3.points=support"], "needs two shots"),
        (["sampler.queries=0"], "needs queries"),
        (["train.refit=true"], "needs train.validate_every"),
        (["train.validate_every=2", "dataset.validation=0"], "no 'validation' split"),
        (["dataset=blobs"], "Set backbone=none"),
        ([*VECTORS, "augmentation=flip"], "Set augmentation=none"),
        (["start_from=quickstart"], "another backbone"),
    ],
)
def test_invalid_recipe_is_refused_before_training(toys, tiny, overrides, expected):
    assert expected in refusal(tiny, *overrides)
    with pytest.raises(fslkit.FslError):
        run(tiny, *overrides)
    assert not Path("runs").exists()


def test_empty_dataset_is_refused(tiny):
    Path("empty").mkdir()
    assert "holds no images" in refusal(tiny, "dataset.root=empty")


def test_small_classes_are_named(tiny, tmp_path):
    write_classes(tmp_path / "data" / "train", 4, 5)
    write_classes(tmp_path / "data" / "train", 2, 2, seed=1, prefix="rare")
    write_classes(tmp_path / "data" / "test", 3, 5, seed=2, prefix="new")
    assert "fewer: rare00 (2), rare01 (2)" in refusal(tiny, "dataset.root=data")
    assert run(tiny, "dataset.root=data", "sampler.small_classes=skip").finished


def test_all_ways_counts_only_the_classes_that_are_not_skipped(tiny, tmp_path):
    write_classes(write_classes(tmp_path / "data", 4, 5), 1, 2, seed=1, prefix="rare")
    scoring = ["dataset.root=data", "dataset.test=1", "backbone.frozen=true", "loss=none", "evaluate.ways=all"]
    assert run(tiny, *scoring, "evaluate.sampler.small_classes=skip").results[0].ways == 4


def test_a_corrupt_test_image_stops_the_run_before_training(tiny, tmp_path):
    write_classes(tmp_path / "data" / "train", 4, 5)
    write_classes(tmp_path / "data" / "test", 3, 5, seed=2, prefix="new")
    Path("data/test/new01/0.png").write_text("not an image")
    with pytest.raises(fslkit.FslError, match="new01/0.png"):
        run(tiny, "dataset.root=data", out="out")
    assert not fslkit.Run("out").metrics
    Path("data/test/new01/0.png").unlink()
    assert run(tiny, "dataset.root=data", out="out").finished


def test_check_downloads_nothing(empty_cache):
    assert fslkit.check("cdfs_omniglot").dataset.name == "omniglot"
    assert not (empty_cache / "downloads").exists()


def test_absent_device_is_refused(tiny):
    with pytest.raises(fslkit.FslError, match="Choose from: auto"):
        run(tiny, device="cuda:99")
