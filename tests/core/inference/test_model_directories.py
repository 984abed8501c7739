"""A model directory is restored whole or refused, and is replaced only by a refit."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fslkit
from helpers import fit
from photo_toys import draw_scene, write_scenes

STORED = Path(__file__).parents[2] / "stored" / "0.2.0"
CLASSES = {"cat": 1, "other": 2}


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def edit_description(directory, **changes):
    path = Path(directory, "model.json")
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {key: change(content.get(key)) for key, change in changes.items()}))


def copy_format_1_model(examples=None):
    """With `examples`, a directory of 0.2.0's classes, its paths are rewritten to that directory."""
    shutil.copytree(STORED / "model_from_run", "model")
    if examples is not None:
        edit_description(
            "model", examples=lambda paths: [str(Path(examples, *Path(each).parts[-2:])) for each in paths]
        )
        edit_description("model", working_folder=lambda _: str(Path.cwd()))
    return json.loads(Path("model/model.json").read_text())


def test_integer_labels_stay_integers(pooling):
    images = [draw_scene(seed, seed % 3) for seed in range(12)]
    fit(images, np.array([10, 2, -2] * 4), overrides=pooling, out="model")
    model = fslkit.load("model")
    assert (model.classes, [each.label for each in model.predict(images[:3])]) == ([-2, 2, 10], [10, 2, -2])
    assert fit(images, ["10", "2", "-2"] * 4, overrides=pooling, out="model").classes == ["-2", "10", "2"]
    assert fslkit.load("model").classes == ["-2", "10", "2"]


def test_new_model_sees_the_whole_frame(pooling):
    def paste_at_left(image):
        canvas = Image.new("RGB", (384, 96), "grey")
        canvas.paste(image)
        return canvas

    examples = write_scenes("examples", CLASSES, 6, transform=paste_at_left)
    model = fit(examples, overrides=pooling, out="model")
    assert (model.embedder.image.fit, model.embedder.image.crop_share, model.assessment.tested) == ("pad", 1, 12)
    loaded = fslkit.load("model")
    assert loaded.embedder.image == model.embedder.image
    assert [each.label for each in loaded.predict(examples)] == ["cat"] * 6 + ["other"] * 6
    overrides = [*pooling, "pseudo_labeller={name='kmeans', clusters=2}"]
    assert len({each.cluster for each in fslkit.cluster(examples, overrides=overrides, progress=False)}) == 2


def test_white_level_of_the_examples_is_stored(pooling):
    def convert_to_10_bits(image):
        return Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 4)

    examples = write_scenes("examples", CLASSES, 6, transform=convert_to_10_bits)
    assert fit(examples, overrides=pooling, out="model").assessment.tested == 12
    assert fslkit.load("model").embedder.image.white_level == 1023


def test_model_from_a_run_keeps_its_preprocessing():
    fit(write_scenes("examples", CLASSES), run=STORED / "run", out="model")
    assert fslkit.load("model").embedder.image == fslkit.load(STORED / "model_from_run").embedder.image
    assert fslkit.load("model").embedder.image.decoder_version == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": lambda classes: classes[1:]},
        {"classes": lambda classes: classes[::-1]},
        {"examples": lambda examples: examples[1:]},
        {"scale": lambda scale: 2 * scale},
        {"predictor": lambda spec: spec | {"candidate": ""}},
        {"whole_frame": lambda _: False},
        {"format": lambda _: 1, "classes": lambda classes: classes[::-1]},
        {"network": lambda network: network | {"data_version": 1}},
    ],
)
def test_edited_description_is_refused(pooling, changes):
    fit(write_scenes("examples", {**CLASSES, "dog": 3}), overrides=pooling, out="model")
    edit_description("model", **changes)
    with pytest.raises(fslkit.FslError, match=f"model.json.*{[*changes][-1]}"):
        fslkit.load("model")


@pytest.mark.parametrize("name", ["model", "model_from_run", "model_from_attributes"])
def test_format_1_allows_a_renamed_class_but_not_a_deleted_one(name, installed_toys):
    shutil.copytree(STORED / name, "model")
    edit_description("model", classes=lambda classes: ["renamed", *classes[1:]])
    model = fslkit.load("model", device="cpu")
    assert model.classes[0] == "renamed"
    model.save("migrated")
    queries = STORED / "data" / "queries"
    assert fslkit.load("migrated", device="cpu").predict(queries) == model.predict(queries)
    edit_description("model", classes=lambda classes: classes[1:])
    with pytest.raises(fslkit.FslError, match="classes, but its weights have"):
        fslkit.load("model")


def test_weights_of_the_user_are_never_deleted(pooling):
    examples = write_scenes("examples", CLASSES)
    Path("mine").mkdir()
    Path("mine/weights-best.safetensors").write_text("mine")
    for save in (
        lambda: fit(examples, overrides=pooling, out="mine"),
        lambda: fit(examples, overrides=pooling).save("mine"),
    ):
        with pytest.raises(fslkit.FslError, match="other than a model"):
            save()
    assert read_files("mine") == {Path("mine/weights-best.safetensors"): b"mine"}
    fit(examples, overrides=pooling, out="model")
    kept = {Path("model", f"weights-{name}.safetensors") for name in ("best", "new", "0123456789abcdef")}
    for path in kept:
        path.write_text("mine")
    fit(write_scenes("examples", CLASSES, 5), overrides=pooling, out="model")
    assert len(set(Path("model").glob("weights-*")) - kept) == 1
    assert {path.read_text() for path in kept} == {"mine"}


@pytest.mark.parametrize("classes", [{"bolt": 3, "other": 2}, {"bolt": 3, "other": 4}, {"cat": 3, "other": 4}])
def test_model_of_another_project_is_kept(pooling, classes):
    fit(write_scenes("examples", CLASSES), overrides=pooling, out="model")
    files = read_files("model")
    with pytest.raises(fslkit.FslError, match="other classes or other examples"):
        fit(write_scenes("project", classes), overrides=pooling, out="model")
    with pytest.raises(fslkit.FslError, match="other classes or other examples"):
        fit("project", overrides=pooling).save("model")
    assert read_files("model") == files


@pytest.mark.parametrize(
    "change",
    [
        lambda: write_scenes("examples", CLASSES, 9),
        lambda: write_scenes("examples", CLASSES, first_seed=50),
        lambda: write_scenes("examples", {"dog": 3, "fox": 4, "hen": 5}),
        lambda: Path("examples/cat").rename("examples/lynx").parent,
        lambda: Path("examples").rename("moved"),
        lambda: [path.unlink() for path in Path("model").glob(".*")] and "examples",
        lambda: [path.unlink() for path in Path("model").glob("weights-*")] and "examples",
    ],
    ids=["more photos", "new photos", "added classes", "renamed class", "moved", "no sidecars", "lost weights"],
)
def test_own_model_is_refitted(pooling, change):
    fit(write_scenes("examples", CLASSES), overrides=pooling, out="model")
    model = fit(change(), overrides=pooling, out="model")
    assert fslkit.load("model").description.examples == model.description.examples
    assert len(list(Path("model").glob("weights-*"))) == 1


def test_description_with_the_users_notes_is_not_overwritten(pooling):
    fit(examples := write_scenes("examples", CLASSES), overrides=pooling, out="model")
    edit_description("model", notes=lambda _: "approved")
    assert fslkit.load("model").classes == list(CLASSES)
    with pytest.raises(fslkit.FslError, match="was modified"):
        fit(examples, overrides=pooling, out="model")


@pytest.mark.parametrize("change", ["none", "moved", "renamed"])
def test_format_1_model_is_refitted_only_with_its_own_examples(pooling, change):
    classes = copy_format_1_model("examples")["classes"]
    for name in classes:
        shutil.copytree(STORED / "data" / "photos" / name, Path("examples", name))
    with pytest.raises(fslkit.FslError, match="other classes or other examples"):
        fit(write_scenes("project", dict(zip(classes, itertools.count()))), overrides=pooling, out="model")
    examples = Path("examples").rename("moved") if change == "moved" else Path("examples")
    for name in classes if change == "renamed" else ():
        (examples / name).rename(examples / f"new {name}")
    fit(examples, overrides=pooling, out="model")
    assert json.loads(Path("model/model.json").read_text())["format"] == 2
    assert len(list(Path("model").glob("weights-*"))) == 1


@pytest.mark.parametrize("is_first_fit", [True, False])
def test_directory_can_be_refitted_after_a_kill_at_any_rename(pooling, monkeypatch, is_first_fit):
    """A copy of the directory just before and after each rename is what a kill at that moment leaves."""
    if not is_first_fit:
        fit(write_scenes("examples", CLASSES, 3), overrides=pooling, out="model")
    model, snapshots, replace = fit(write_scenes("examples", CLASSES), overrides=pooling), [], os.replace

    def replace_with_snapshots(source, target):
        snapshots.append(shutil.copytree("model", Path(f"snapshot{len(snapshots)}")))
        replace(source, target)
        snapshots.append(shutil.copytree("model", Path(f"snapshot{len(snapshots)}")))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_with_snapshots)
        model.save("model")
    refitted = fit(write_scenes("examples", CLASSES, 5), overrides=pooling)
    assert len(snapshots) >= 6
    for directory in snapshots:
        assert is_first_fit or fslkit.load(directory).classes == list(CLASSES)
        refitted.save(directory)
        assert len(fslkit.load(directory).description.examples) == 10
        assert len(list(directory.glob("weights-*"))) == 1


def test_other_outputs_cannot_replace_a_models_files(pooling):
    pytest.importorskip("onnxscript")
    fit(examples := write_scenes("examples", CLASSES), overrides=pooling, out="model")
    files = read_files("model")
    for path in Path("model").glob("[!.]*"):
        with pytest.raises(fslkit.FslError, match="part of the model"):
            fslkit.export("model", path)
        with pytest.raises(fslkit.FslError, match="part of the model"):
            fslkit.predict("model", examples, report=path, progress=False)
        with pytest.raises(fslkit.FslError, match="another command"):
            fslkit.predict("model", examples, out=path, progress=False)
    assert read_files("model") == files
