"""Each option of the photo commands has an effect or is refused, and the guards of `evaluate` hold here too."""

import pytest
import torch

import fslkit
from helpers import fit
from photo_toys import Pooling, Switchable


def cluster(images, **options):
    return fslkit.cluster(images, progress=False, device="cpu", **options)


@pytest.mark.parametrize("command", [fit, cluster])
@pytest.mark.parametrize(
    "override", ["backbone.frozen=false", "backbone.views=flips", "backbone={name='pooling', frozen=false}"]
)
def test_training_option_is_refused(examples, pooling, command, override):
    with pytest.raises(fslkit.FslError, match=r"backbone\.(frozen|views): .* only in training"):
        command(examples, overrides=[*pooling, override])


def test_untrained_neck_is_refused(examples):
    with pytest.raises(fslkit.FslError, match="backbone.neck: .* only in training"):
        fit(examples, overrides=["backbone.neck=batch_norm"])


def test_backbone_options_with_an_effect_are_applied(examples, pooling):
    fit(examples, overrides=[*pooling, "backbone.crop_share=0.5", "backbone.frozen=true"], out="model")
    assert fslkit.load("model").embedder.image.stored_size == (64, 64)
    assert fit(examples, overrides={"backbone": Pooling()}).embedder.image.stored_size == (32, 32)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("pseudo_labeller.features_of=start_from", "only in training"),
        ("query_encoder=none", "only these can be set"),
        ("classifier=switchable", "projection"),
    ],
)
def test_cluster_refuses_options_without_effect(examples, trained, pooling, override, expected):
    with pytest.raises(fslkit.FslError, match=expected):
        cluster(examples, run=trained, overrides=[override])


def test_cluster_accepts_another_projection(examples, trained):
    assert len(cluster(examples, run=trained, overrides=["classifier.length=1"])) == 24


def test_classifier_that_was_set_is_the_one_used(examples, trained):
    model = fit(examples, run=trained, overrides=["classifier=knn", "classifier.k=24"])
    assert model.assessment.rule == "knn"


def test_labels_without_examples_are_refused(trained):
    with pytest.raises(fslkit.FslError, match="labels has no effect"):
        fit(None, ["a"], run=trained, attributes="table.csv")


def test_other_device_for_a_loaded_model_is_refused(examples, trained, monkeypatch):
    model = fit(examples, run=trained)
    assert fslkit.predict(model, examples, out="out.csv", device="cpu", progress=False).images == 24
    with pytest.raises(fslkit.FslError, match="no device 'tpu'"):
        fslkit.predict(model, examples, device="tpu", progress=False)
    monkeypatch.setattr("fslkit.api.photos.choose_device", torch.device)
    with pytest.raises(fslkit.FslError, match="already on cpu"):
        fslkit.predict(model, examples, device="cuda:0", progress=False)


@pytest.mark.parametrize(("behaviour", "expected"), [("nan", "not finite"), ("transductive", "transductive")])
def test_faulty_classifier_is_refused_by_fit_and_load(examples, trained, pooling, monkeypatch, behaviour, expected):
    fit(examples, run=trained, overrides=["classifier=switchable"], out="model")
    monkeypatch.setattr(Switchable, "behaviour", behaviour)
    for images in (examples, {each.name: each / "0.png" for each in examples.iterdir()}):
        with pytest.raises(fslkit.FslError, match=expected):
            fit(images, run=trained, overrides=["classifier=switchable"])
    with pytest.raises(fslkit.FslError, match=expected):
        fslkit.load("model")


def test_predict_refuses_scores_that_are_not_finite(examples, trained, pooling, monkeypatch):
    model = fit(examples, run=trained, overrides=["classifier=switchable"])
    monkeypatch.setattr(Switchable, "behaviour", "nan")
    with pytest.raises(fslkit.FslError, match="not finite"):
        model.predict(examples)
