"""Splits, episodes and attributes of a user's own data set."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

import fslkit
from fslkit.evaluation.splits import Splits
from helpers import capture_notices, fsl, run, write_classes

UNTRAINED = ("train.episodes=0", "evaluate.episodes=50")


def draw_scene(rng):
    return Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((48, 48)).filter(ImageFilter.SMOOTH)


@pytest.fixture
def scenes():
    """15 classes of 6 unrelated images, so that only a leak can beat chance."""
    rng = np.random.default_rng(0)
    for label in range(15):
        Path(f"scenes/class{label:02}").mkdir(parents=True)
        for index in range(6):
            draw_scene(rng).save(f"scenes/class{label:02}/{index}.jpg", quality=95)
    return Path("scenes")


def load_splits(recipe, *overrides):
    return Splits(fslkit.check(recipe, overrides, progress=False))


@pytest.mark.parametrize(
    "write_copy",
    [
        lambda image, path: image.save(path, quality="keep", comment="copy"),
        lambda image, path: image.resize((40, 40)).point(lambda value: 0.9 * value).save(path, quality=70),
        lambda image, path: ImageOps.mirror(image).save(path),
    ],
    ids=["comment", "resized", "mirrored"],
)
def test_near_copies_do_not_change_the_score(tiny, scenes, write_copy):
    expected = run(tiny, "dataset.root=scenes", *UNTRAINED).results
    for path in list(scenes.glob("*/*.jpg")):
        write_copy(Image.open(path), path.with_stem(f"{path.stem}_copy"))
    finished_run, notices = capture_notices(lambda: run(tiny, "dataset.root=scenes", *UNTRAINED))
    assert finished_run.results == expected
    assert "Not scoring 18 test images that are copies of others" in notices


def test_near_copy_of_a_training_image_is_not_scored_on_any_data(tiny, scenes):
    finished_run = run(tiny, "dataset.root=scenes")
    trained_class = finished_run.metadata["classes"]["train"][0]
    shutil.copytree(write_classes(Path("other"), classes=3, each=6, prefix="other"), "plain")
    Image.open(scenes / trained_class / "0.jpg").resize((40, 40)).save("other/other00/leak.png")
    shutil.rmtree(scenes)
    (results, notices), (expected, _) = (
        capture_notices(lambda root=root: fslkit.evaluate(finished_run, {"dataset.root": root, "dataset.test": 1}))
        for root in ("other", "plain")
    )
    assert (results, "Not scoring 1 test images that are in another split" in notices) == (expected, True)


def test_mirrored_class_is_not_a_leak(tiny, scenes):
    classes = load_splits(tiny, "dataset.root=scenes").random_classes
    for path in (scenes / classes["train"][0]).iterdir():
        ImageOps.mirror(Image.open(path)).save(scenes / classes["test"][0] / path.name)
    finished_run, notices = capture_notices(lambda: run(tiny, "dataset.root=scenes"))
    assert ("Not scoring" in notices, fslkit.evaluate(finished_run, progress=False)) == (False, finished_run.results)


def test_held_out_fraction_keeps_near_copies_together(tiny, scenes):
    for path in list(scenes.glob("*/*.jpg")):
        Image.open(path).save(path.with_suffix(".png"))
    splits = load_splits(tiny, "dataset.root=scenes", "dataset.test_seen=0.3")
    training_paths, held_out_paths = (
        {path.with_suffix("") for path in items.paths}
        for items in (splits.get_split("train").items, splits.get_split("test_seen").items.parts[0])
    )
    assert (len(held_out_paths), training_paths & held_out_paths) == (2 * 9, set())


def test_run_keeps_its_classes_when_one_is_added(tiny, photos):
    finished_run = run(tiny, f"dataset.root={shutil.copytree(photos, 'growing')}")
    assert [len(finished_run.metadata["classes"][name]) for name in ("train", "validation", "test")] == [12, 4, 4]
    write_classes(Path("growing"), classes=1, each=8, seed=5, prefix="added")
    results, notices = capture_notices(lambda: fslkit.evaluate(finished_run))
    assert (results, "added after the run: added00" in notices) == (finished_run.results, True)
    assert "omits the model analysis" not in capture_notices(lambda: fslkit.report(finished_run.folder))[1]


def test_new_images_of_training_classes_are_marked_as_seen(tiny):
    finished_run = run(tiny)
    for root, prefix in (("same", "Class"), ("different", "new")):
        write_classes(Path(root), classes=5, each=6, seed=3, prefix=prefix)
    flags = [
        fslkit.evaluate(finished_run, {"dataset.root": root, "dataset.test": 1}, progress=False)[0].seen_classes
        for root in ("same", "different")
    ]
    assert (finished_run.results[0].seen_classes, flags) == (False, [True, False])
    assert (
        "seen classes" in fsl("evaluate", finished_run.folder, "--set=dataset.root=same", "--set=dataset.test=1").stdout
    )


def test_classes_that_differ_in_case_are_not_seen():
    assert not any(each.seen_classes for each in run("quickstart", "train.episodes=2", "evaluate.episodes=2").results)


@pytest.mark.parametrize("classifier", ["eszsl", "kernel_ridge"])
def test_units_of_attributes_and_offsets_of_features_have_no_effect(classifier):
    rng = np.random.default_rng(0)
    attributes, labels = rng.uniform(size=(50, 8)), np.arange(50).repeat(10)
    features = ((attributes - 0.5) @ rng.normal(size=(8, 16)))[labels] + 0.3 * rng.normal(size=(500, 16))
    Path("recipe.toml").write_text(
        f'classifier = "{classifier}"\ndataset = {{ name = "features", root = "data.npz" }}\n'
        'evaluate = { sampler = "whole_split", ways = "all", shots = 0 }'
    )
    accuracies = []
    for scale, offset in ((1, 0), (np.logspace(-3, 4, 8), 0), (1, 273.15 * (np.arange(8) % 2))):
        np.savez("data.npz", features=features, labels=labels, attributes=attributes * scale + offset)
        accuracies.append(run("recipe.toml").results[0].accuracy)
    np.savez("data.npz", features=np.c_[features, np.full(500, 20240)], labels=labels, attributes=attributes)
    accuracies.append(run("recipe.toml").results[0].accuracy)
    assert accuracies == pytest.approx([accuracies[0]] * 4, abs=0.011)
    np.savez("data.npz", features=features + 1e8, labels=labels, attributes=attributes)
    assert run("recipe.toml").results[0].accuracy == pytest.approx(accuracies[0], abs=0.1)
    assert accuracies[0] > 0.6


def test_each_page_of_a_file_is_an_image_of_its_class(tiny, photos):
    for directory in photos.iterdir():
        first, *rest = map(Image.open, sorted(directory.iterdir()))
        Path("stacks", directory.name).mkdir(parents=True)
        first.save(Path("stacks", directory.name, "pages.tif"), save_all=True, append_images=rest)
    assert run(tiny, "dataset.root=stacks").results == run(tiny).results


def test_twelve_bit_images_score_as_eight_bit_ones(tiny, photos):
    for path in photos.glob("*/*.png"):
        grey = np.asarray(Image.open(path).convert("L"))
        for root, pixels in (("eight", grey), ("twelve", np.rint(grey * (4095 / 255)).astype(np.uint16))):
            Path(root, path.parent.name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(Path(root, path.parent.name, path.name))
    eight, twelve = (run(tiny, f"dataset.root={root}", *UNTRAINED) for root in ("eight", "twelve"))
    assert (twelve.metadata["sizes"]["white_level"], twelve.results) == (4095, eight.results)
