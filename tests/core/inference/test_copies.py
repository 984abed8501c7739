"""Near-copies, and images that the run has seen, do not inflate the accuracy that `fit` reports."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.stats import binomtest

import fslkit
from fslkit.inference.folds import CopyGroups, split_folds
from fslkit.storage.content_digests import compute_file_digest
from fslkit.storage.tensors import load_tensors
from helpers import blobs, fit
from photo_toys import draw_scene, write_scenes


def write_copies(image, directory, stem):
    directory.mkdir(parents=True, exist_ok=True)
    image.save(directory / f"{stem}a.png")
    image.resize((72, 72)).save(directory / f"{stem}b.jpg", quality=90)
    image.point(lambda value: value * 0.95).save(directory / f"{stem}c.png")


def test_copies_of_arbitrary_classes_give_chance_accuracy(pooling):
    for seed in range(60):
        write_copies(draw_scene(seed), Path("examples", f"class{seed % 3}"), seed)
    model = fit("examples", overrides=pooling)
    assessment = model.assessment
    assert (assessment.tested, assessment.copy_count, model.description.held_out_count) == (60, 120, 60)
    assert assessment.accuracy == pytest.approx(1 / 3, abs=0.15)
    assert assessment.interval == pytest.approx(
        binomtest(round(60 * assessment.accuracy), 60).proportion_ci(method="wilson")
    )
    assert "120 of the examples are near-copies" in str(model)


def test_repeated_example_does_not_outweigh_the_others(pooling):
    examples = write_scenes("examples", {"a": 1, "b": 2}, 10)
    queries = write_scenes("queries", {"a": 1, "b": 2}, 5, first_seed=50)
    expected = [each.familiarity for each in fit(examples, overrides=pooling).predict(queries)]
    for quality in range(70, 100):
        Image.open(examples / "a" / "0.png").save(examples / "a" / f"burst{quality}.jpg", quality=quality)
    model = fit(examples, overrides=pooling)
    assert (model.assessment.copy_count, model.assessment.tested) == (30, 20)
    assert [each.familiarity for each in model.predict(queries)] == pytest.approx(expected, abs=0.2)


def test_unlabelled_copies_of_examples_are_skipped(pooling):
    for seed in range(18):
        write_copies(draw_scene(seed), Path("unlabelled"), seed)
    images, labels = list(map(draw_scene, range(18))), [seed % 3 for seed in range(18)]
    assessment = fit(images, labels, unlabelled="unlabelled", overrides=pooling).assessment
    assert (assessment.unlabelled_copy_count, assessment.unlabelled_used) == (54, 0)
    assert assessment.accuracy == fit(images, labels, overrides=pooling).assessment.accuracy


def test_mirror_images_under_two_labels_are_both_kept(pooling):
    left = [draw_scene(seed, 1) for seed in range(6)]
    assessment = fit({"left": left, "right": map(ImageOps.mirror, left)}, overrides=pooling).assessment
    assert (assessment.tested, assessment.copy_count, assessment.conflicts, assessment.accuracy) == (12, 0, [], 1)


def test_near_copy_under_another_label_is_a_conflict(pooling):
    examples = write_scenes("examples", {"a": 1, "b": 2})
    Image.open(examples / "a" / "0.png").save(examples / "b" / "resaved.jpg", quality=95)
    [conflict] = fit(examples, overrides=pooling).assessment.conflicts
    assert [(Path(name).name, label) for name, label in conflict] == [("0.png", "a"), ("resaved.jpg", "b")]


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_together_and_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    labels, groups = torch.arange(24) % 8, torch.from_numpy(rng.integers(0, 16, 24))
    is_excluded = torch.from_numpy(rng.random(24) < 0.1)
    tested = []
    for training_rows, test_rows in split_folds(CopyGroups(labels, groups), is_excluded):
        assert set(groups[training_rows].tolist()).isdisjoint(groups[test_rows].tolist())
        assert (len(labels[training_rows].unique()), is_excluded[test_rows].any()) == (8, False)
        tested += zip(labels[test_rows].tolist(), groups[test_rows].tolist(), strict=True)
    assert len(tested) == len(set(tested)) > 0


def test_estimator_counts_identical_rows_once():
    points = blobs(1, 90, spread=1)[0].numpy()
    labels = np.arange(90) % 3
    assert fslkit.FewShotClassifier().fit(points.repeat(3, axis=0), labels.repeat(3)).accuracy_ < 0.5


def test_examples_that_the_run_trained_on_are_not_held_out(trained, photos, examples):
    seen = load_tensors(trained.weights_file)[0]["data"]["trained"].tolist()
    is_trained = {path.parent for path in photos.glob("*/0.png") if compute_file_digest(path) in seen}
    directories = sorted(is_trained)[:3]
    model = fit({each.name: each for each in directories}, run=trained)
    assert (model.assessment.tested, model.assessment.trained_count, model.assessment.accuracy) == (0, 24, None)
    assert "already seen 24" in str(model)
    shutil.copytree(directories[0], examples / "seen")
    Image.open(directories[0] / "0.png").save(examples / "seen" / "resaved.bmp")
    assessment = fit(examples, run=trained).assessment
    assert (assessment.tested, assessment.trained_count, assessment.untested) == (24, 9, ["seen"])
    assert ("too few photos" in str(assessment), "the run has seen: seen." in str(assessment)) == (False, True)
