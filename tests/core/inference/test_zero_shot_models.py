"""A model fitted from a zero-shot run scores classes as the run did."""

from pathlib import Path

import numpy as np
import pytest
import torch

import fslkit
from helpers import fit, run
from toy_plugin import Tints

ZERO_SHOT = [
    *("dataset=tints", "dataset.classes=[12,6,6]", "dataset.each=10", "dataset.test_seen=0.2", "backbone.channels=3"),
    *("classifier=attribute_mlp", "classifier.dimensions=16", "sampler.shots=0", "train.episodes=60"),
    *("evaluate.shots=0", "evaluate.ways=all", "precision=float32"),
]
WHOLE_SPLIT = "evaluate.sampler=whole_split"
SPLITS = Tints(classes=(12, 6, 6), each=10).load()


def write_table(splits=("train", "test"), prefix="", decimals=9):
    rows = (
        ",".join([prefix + name, *(f"{value:.{decimals}f}" for value in row)])
        for split in map(SPLITS.get, splits)
        for name, row in zip(split.class_names, split.attributes, strict=True)
    )
    Path("table.csv").write_text("\n".join(rows))
    return "table.csv"


def predict_unseen(model):
    return [each.label for each in model.predict(SPLITS["test"].items.pixels)]


def test_model_gets_the_unseen_accuracy_of_a_generalised_run(tiny, toys):
    finished = run(tiny, *ZERO_SHOT, WHOLE_SPLIT, "evaluate.generalised=true")
    [expected] = (each.accuracy for each in finished.results if each.measure == "unseen")
    truth = np.take(SPLITS["test"].class_names, SPLITS["test"].labels)
    fit(run=finished, attributes=write_table(), out="model")
    model = fslkit.load("model", device="cpu")
    labels = predict_unseen(model)
    assert np.mean(labels == truth) == pytest.approx(expected)
    bias = finished.read_json("results.json")["seen_class_bias"]
    expected_biases = pytest.approx([0] * 6 + [bias] * 12, abs=1e-4)
    assert abs(bias) > 1e-3
    assert (
        fit(run=finished, attributes=write_table(prefix="my ", decimals=4)).classifier.biases.tolist()
        == expected_biases
    )
    assert fit(run=finished, attributes=write_table(["test"])).classifier.biases is None

    uncalibrated = run(tiny, *ZERO_SHOT, WHOLE_SPLIT)
    assert fit(run=uncalibrated, attributes=write_table()).classifier.biases.tolist() == expected_biases

    features = torch.from_numpy(model.features(SPLITS["test"].items.pixels))
    with model.network.use_eval_mode():
        head, attributes = model.network.classifier, model.classifier.source.table.attributes
        support = fslkit.Support(features[None, :0], torch.zeros(1, 0), 18, attributes[None])
        logits = model.network.logits(head.project(features)[None], head.represent(support), support)[0]
    expected_probabilities = (logits - bias * (torch.arange(18) >= 6)).softmax(dim=1).numpy()
    probabilities = [each.probability for each in model.predict(SPLITS["test"].items.pixels)]
    assert probabilities == pytest.approx(expected_probabilities.max(axis=1), abs=1e-4)
    session = pytest.importorskip("onnxruntime").InferenceSession(fslkit.export("model"))
    probabilities, _ = session.run(None, {"images": SPLITS["test"].items.pixels})
    assert probabilities == pytest.approx(expected_probabilities, abs=1e-4)


def test_mixed_classes_are_refused_if_the_run_cannot_be_calibrated(tiny, toys):
    finished = run(tiny, *ZERO_SHOT, "dataset.classes=[12,0,6]", "train.episodes=2")
    with pytest.raises(fslkit.FslError, match="mixes new classes .*train0"):
        fit(run=finished, attributes=write_table())


def test_zero_shot_settings_without_attributes_are_refused(tiny, toys, examples):
    finished = run(tiny, *ZERO_SHOT, "train.episodes=2")
    with pytest.raises(fslkit.FslError, match="used only with --attributes"):
        fit(examples, run=finished, overrides=["classifier.length=2"])
    Path("table.csv").write_text("name,r,g,b\n7,0.9,0.1,0.1\n10,0.1,0.9,0.1\n")
    assert fit(SPLITS["test"].items.pixels[:1], [10], run=finished, attributes="table.csv").classes == [7, 10]
