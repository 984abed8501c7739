import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fslkit
from fslkit.model.embedder import Embedder
from helpers import DEVICES, fit, run, write_classes


def list_predictions(model, images="new", **options):
    return [(each.label, each.probability, each.familiarity) for each in model.predict(images, **options)]


@pytest.mark.parametrize("device", DEVICES)
def test_model_learns_and_loads_after_a_move(examples, trained, device):
    model = fit(examples, run=trained, out="model", device=device)
    predictions = model.predict("new", top=9)
    assert np.mean([each.label == Path(each.path).parent.name for each in predictions]) > 0.9
    assert all(sum(probability for _, probability in each.top) == pytest.approx(1) for each in predictions)
    assert model.predict(examples / "class01" / "3.png")[0].nearest == str(examples / "class01" / "3.png")
    assert model.assessment.interval[0] < model.assessment.accuracy <= 1
    shutil.move("model", "moved")
    shutil.rmtree(examples)
    assert fslkit.load("moved", device=device).predict("new", top=9) == predictions


def test_every_input_type_gives_the_same_predictions(examples, trained):
    expected = list_predictions(model := fit(examples, run=trained))
    paths = sorted(examples.glob("*/*"), reverse=True)
    labels = [each.parent.name for each in paths]
    Path("list.csv").write_text("".join(f"{path.relative_to(Path.cwd())},{path.parent.name}\n" for path in paths))
    arrays = np.stack([np.asarray(Image.open(each)) for each in paths])
    archive = shutil.make_archive("examples", "zip", base_dir="examples")
    by_class = {each.name: each for each in examples.iterdir()}
    for inputs in (["list.csv"], [archive], [by_class], [map(Image.open, paths), labels], [arrays, np.array(labels)]):
        assert list_predictions(fit(*inputs, run=trained)) == expected
    for form in (arrays / 255, arrays.astype(np.uint16) * 257, torch.from_numpy(arrays), list(arrays)):
        assert list_predictions(model, form) == list_predictions(model, paths)
    with pytest.raises(fslkit.FslError, match="move them last"):
        model.predict(arrays[0].transpose(2, 0, 1))
    assert "from 0 to 1" in model.predict(arrays[0].astype(float))[0].error


def test_prediction_does_not_depend_on_the_other_images(examples, tiny):
    model = fit(examples, run=run(tiny, "query_encoder=attention_cnn", "query_encoder.layout=stacked"))
    paths = sorted(Path("new").glob("*/*"))
    assert (
        list_predictions(model, paths * 3)[80:]
        == list_predictions(model, paths)
        == [list_predictions(model, each)[0] for each in paths]
    )


def test_run_query_encoder_is_used_and_stored(examples, tiny):
    finished = run(tiny, "query_encoder=attention_cnn", "query_encoder.layout=stacked")
    model = fit(examples, run=finished, out="model")
    features = torch.from_numpy(model.features(sorted(examples.glob("*/*"))))
    prototypes, queries = features.view(4, 6, -1).mean(dim=1), torch.from_numpy(model.features("new"))
    with model.network.use_eval_mode():
        distances = torch.cdist(model.network.query_encoder(queries[None], prototypes[None])[0], prototypes)
    assert [each.probability for each in fslkit.load("model", device="cpu").predict("new")] == pytest.approx(
        (-model.description.scale * distances.square()).softmax(dim=1).amax(dim=1).tolist(), abs=1e-3
    )


def test_adding_a_class_embeds_only_its_images(examples, trained, monkeypatch, empty_cache):
    fit(examples, run=trained, out="model")
    write_classes(examples, classes=1, each=3, seed=9, prefix="added")
    seen, forward = [], Embedder.forward
    monkeypatch.setattr(Embedder, "forward", lambda self, pixels, view=0: seen.append(pixels) or forward(self, pixels))
    assert fit(examples, run=trained, out="model").classes[0] == "added00"
    assert int(torch.cat(seen).flatten(1).any(dim=1).sum()) == 3
    assert len(list(Path("model").glob("*.safetensors"))) == 1


def test_one_example_per_class_is_reported_as_uncalibrated(examples, trained):
    model = fit({each.name: each / "0.png" for each in examples.iterdir()}, run=trained)
    assert np.mean([each.label == Path(each.path).parent.name for each in model.predict("new")]) > 0.7
    assert "not calibrated" in str(model)
    with pytest.raises(fslkit.FslError, match="needs 19 held-out examples"):
        model.predict("new", reject=0.05)


def test_mislabelled_and_doubly_labelled_examples_are_named(examples, trained):
    shutil.move("new/class00/9.png", examples / "class01" / "wrong.png")
    shutil.copy(examples / "class02" / "0.png", examples / "class03" / "twin.png")
    shutil.copy(examples / "class00" / "0.png", examples / "class00" / "copy.png")
    assessment = fit(examples, run=trained).assessment
    assert ("wrong.png", "class00") in [(Path(each.example).name, each.looks_like) for each in assessment.suspects]
    assert [[label for _, label in each] for each in assessment.conflicts] == [["class02", "class03"]]
    assert assessment.tested == 26


def test_unknown_images_are_rejected(examples, trained):
    model = fit(examples, run=trained)
    unknown_images = write_classes(Path("unknown_images"), classes=10, each=4, seed=11)
    known, unknown = (
        [each.label == "unknown" for each in model.predict(each, reject=0.1)] for each in ("new", unknown_images)
    )
    assert np.mean(known) < 0.3 < 0.7 < np.mean(unknown)


def test_unreadable_image_stops_fit_and_only_marks_its_prediction(examples, trained):
    model = fit(examples, run=trained)
    (examples / "class00" / "cut.png").write_bytes((examples / "class00" / "0.png").read_bytes()[:70])
    with pytest.raises(fslkit.FslError, match=r"cut\.png"):
        fit(examples, run=trained, out="model")
    assert not Path("model").exists()
    assert [bool(each.error) for each in model.predict(examples / "class00")] == [False] * 6 + [True]


def test_overwriting_and_corrupt_models_are_refused(examples, trained):
    fit(examples, run=trained, out="model")
    others = write_classes(Path("others"), classes=2, each=2, prefix="other")
    for out, expected in (("model", "other classes"), (examples, "other than a model")):
        with pytest.raises(fslkit.FslError, match=expected):
            fit(others, run=trained, out=out)
    [weights] = Path("model").glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x55")
    with pytest.raises(fslkit.FslError, match="has changed"):
        fslkit.load("model")
    Path("model/model.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(fslkit.FslError, match="Upgrade fslkit"):
        fslkit.load("model")


def test_invalid_inputs_are_refused(examples, trained, toys):
    for inputs, options, expected in [
        (examples, {"overrides": ["backbone=conv4"]}, "random weights"),
        (examples, {"run": trained, "overrides": ["classifier=centring"]}, "transductive"),
        (examples, {"run": trained, "overrides": ["train.episodes=1"]}, "only these can be set"),
        (examples, {"run": trained, "attributes": "table.csv"}, "zero-shot run"),
        (examples / "class00", {"run": trained}, "outside any class folder"),
        ({"one": examples}, {"run": trained}, "two classes"),
        ("nowhere", {"run": trained}, "does not exist"),
    ]:
        with pytest.raises(fslkit.FslError, match=expected):
            fit(inputs, **options)


def test_attributes_define_classes_with_no_photos(tiny, toys):
    zero_shot = ["classifier=attribute_mlp", "classifier.dimensions=16", "sampler.shots=0", "evaluate.shots=0"]
    finished = run(tiny, "dataset=tints", "backbone.channels=3", *zero_shot, "train.episodes=100")
    tints = {"Red one": (230, 20, 20), "green": (20, 230, 20), "blue": (20, 20, 230)}
    rows = (";".join([name, *(f"{each / 255:.3f}".replace(".", ",") for each in tint)]) for name, tint in tints.items())
    Path("table.csv").write_text("\n".join(["name;r;g;b", *rows]))
    images = [Image.new("RGB", (16, 16), each) for each in tints.values()]
    fit(run=finished, attributes="table.csv", out="model")
    assert [each.label for each in fslkit.load("model").predict(images)] == list(tints)
    with_photos = fit({"red_one": images[0], "blue": images[2]}, run=finished, attributes="table.csv")
    assert [each.label for each in with_photos.predict(images)] == ["red_one", "green", "blue"]
    assert (with_photos.assessment.tested, with_photos.assessment.untested) == (2, ["green"])
    with pytest.raises(fslkit.FslError, match="no row for gren.*Did you mean 'green'"):
        fit({"gren": images[1]}, run=finished, attributes="table.csv")
