"""Every inductive classifier serves the photo commands, and the photo classifier serves runs."""

from pathlib import Path

import numpy as np
import pytest
import torch

import fslkit
from fslkit.data.image_inputs import read_image_input
from helpers import ablate, fit, run
from photo_toys import draw_scene, write_scenes

CLASSES = {"a": 1, "b": 2, "c": 3}
EXPORTED = ("dn4", "ridge")
"""An export takes seconds. Other tests export `nearest` and the default predictor."""


@pytest.fixture
def scenes():
    write_scenes("queries", CLASSES, 3, first_seed=50)
    return write_scenes("examples", CLASSES, 4)


def assert_onnx_matches(model, expected):
    session = pytest.importorskip("onnxruntime").InferenceSession(fslkit.export("model", reject=0.1))
    pixels = np.stack([read_image_input(Path(each.path), model.embedder.image) for each in expected])
    probabilities, familiarity = session.run(None, {"frames": pixels})
    assert probabilities.max(axis=1) == pytest.approx([each.probability for each in expected], abs=1e-3)
    assert familiarity == pytest.approx([each.familiarity for each in expected], abs=1e-3)


@pytest.mark.parametrize(
    "classifier", ["prototype", "knn", "matching", "logistic", "{name='finetune', steps=3}", "dn4", "ridge"]
)
def test_classifier_is_fitted_stored_and_exported(scenes, pooling, classifier):
    unlabelled = write_scenes("unlabelled", CLASSES, 2, first_seed=20)
    model = fit(scenes, unlabelled=unlabelled, overrides=[*pooling, f"classifier={classifier}"], out="model")
    assert model.assessment.rule == "penalty 1" if classifier == "ridge" else model.assessment.rule in classifier
    assert np.mean([each.label == Path(each.path).parent.name for each in model.predict("queries")]) > 0.7
    expected = model.predict("queries", reject=0.1)
    assert fslkit.load("model", device="cpu").predict("queries", reject=0.1) == expected
    assert {each.label for each in model.predict(map(draw_scene, range(5)), reject=0.1)} == {"unknown"}
    if classifier in EXPORTED:
        assert_onnx_matches(model, expected)


def test_familiarity_is_the_predictors_own_or_else_the_default(scenes, pooling):
    def compute_familiarity(*overrides):
        model = fit(scenes, overrides=[*pooling, *overrides])
        return model, [each.familiarity for each in model.predict("queries")]

    default = compute_familiarity("classifier.anchors=means")[1]
    assert compute_familiarity("classifier=logistic")[1] == default
    assert compute_familiarity("classifier.anchors=means", "classifier.familiarity_exponent=0.5")[1] != default
    model, familiarity = compute_familiarity("classifier=ridge")
    logits = model.classifier(torch.from_numpy(model.features("queries")))
    assert familiarity == pytest.approx((-(logits.amax(dim=1) - 1).abs()).tolist(), abs=0.02)


def test_loading_does_not_fit_again(scenes, pooling, monkeypatch):
    fit(scenes, overrides=[*pooling, "classifier=logistic"], out="model")
    monkeypatch.delattr("fslkit_plugins.classifiers.logistic.Logistic._fit_weights")
    monkeypatch.delattr("fslkit_plugins.classifiers.nearest_fitter.NearestFitter._fit_whitening")
    assert fslkit.load("model").predict("queries")[0].label == "a"


@pytest.mark.parametrize(
    ("classifier", "expected"),
    [
        ("tim", "'tim' is transductive"),
        ("relation", "untrained weights"),
        ("simpleshot", "training features"),
        ("attribute_mlp", "by their attributes"),
        ("linear", "needs an adapter"),
        ("{name='finetune', steps=0, learning_rate=1}", "no effect without steps"),
    ],
)
def test_unsuitable_classifier_is_refused(scenes, pooling, classifier, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        fit(scenes, overrides=[*pooling, f"classifier={classifier}"])


def test_run_with_an_adapter_is_refused(scenes, tiny):
    finished = run(tiny, "adapter=maml", "train.episodes=1", "evaluate.episodes=2")
    with pytest.raises(fslkit.FslError, match="has the adapter 'maml'"):
        fit(scenes, run=finished)


def test_photo_classifier_is_evaluated_and_ablated(trained, tiny, no_pages):
    [result] = fslkit.evaluate(trained, ["classifier=nearest", "evaluate.shots=3"], device="cpu", progress=False)
    assert result.accuracy > 0.6
    summary = ablate(tiny, "classifier=prototype,nearest", seeds=1).summary
    assert (summary.failures, len(summary.arms)) == ({}, 2)
    with pytest.raises(fslkit.FslError, match="no effect without fsl fit"):
        run(tiny, "classifier=nearest", "classifier.familiarity_exponent=0.5")


@pytest.mark.parametrize("name", ["eszsl", "cosine", "attribute_mlp"])
def test_zero_shot_classifier_is_refused_for_a_run_without_attributes(name, tiny, scenes):
    with pytest.raises(fslkit.FslError, match=f"'{name}' needs class attributes, and the run .* has none"):
        fslkit.fit(scenes, run=run(tiny), overrides={"classifier": name}, progress=False)
